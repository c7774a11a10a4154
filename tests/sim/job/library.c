#include "job/library.h"

#include <dlfcn.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "api/driver.h"
#include "common/clock.h"
#include "common/process.h"
#include "job/options.h"

#define POLL_INTERVAL (20 * US)

static void *library;

void *library_load(const char *file) {
    char program[PATH_MAX] = "", *path;
    if (!options.lib_dir)
        must(readlink("/proc/self/exe", program, sizeof program - 1), "find this program");
    must(asprintf(&path, "%s/%s", options.lib_dir ? options.lib_dir : dirname(program), file),
         "allocate");
    void *loaded = dlopen(path, RTLD_NOW);
    if (!loaded)
        fail(EXIT_USAGE, "%s (see --lib-dir)", dlerror());
    free(path);
    return loaded;
}

void library_open(const char *file) {
    library = library_load(file);
}

void *library_find(const char *symbol) {
    return library_find_in(library, symbol);
}

void *library_find_in(void *loaded, const char *symbol) {
    void *address = dlsym(loaded, symbol);
    if (!address)
        fail(EXIT_FAILURE, "%s", dlerror());
    return address;
}

void library_check(const char *symbol, int result) {
    if (result != CUDA_SUCCESS)
        fail(EXIT_FAILURE, "%s failed with error %d", symbol, result);
}

void library_poll(const char *symbol, void *stream) {
    int (*query)(CUstream) = library_find(symbol);
    int result;
    while ((result = query(stream)) == CUDA_ERROR_NOT_READY)
        spin_until(now() + POLL_INTERVAL);
    library_check(symbol, result);
}
