#include "job/loader.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/process.h"
#include "job/options.h"

// A loader works on request only. Left to fill the pipe, it would hide a fault for minutes.
enum { PREFETCH = 2 };
enum { READ, WRITE };

static struct loader {
    int requests[2], batches[2];
} loaders[MAX_LOADERS];

static void request(const struct loader *loader, const struct chores *chores) {
    must(write(loader->requests[WRITE], chores, sizeof *chores), "ask for a batch");
}

static bool receive_batch(const struct loader *loader) {
    return read(loader->batches[READ], &(char){0}, 1) == 1;
}

NAMED void decode_images(void) {
    burn(options.loader_us * US);
}

static noreturn void load_batches(const struct loader *loader) {
    pin_to(options.loader_cpu);
    for (struct chores chores;;) {
        must(write(loader->batches[WRITE], "", 1), "send a batch");
        if (read(loader->requests[READ], &chores, sizeof chores) != sizeof chores)
            _exit(EXIT_SUCCESS);
        decode_images();
        do_chores(&chores);
    }
}

static int start(struct loader *loader) {
    must(pipe(loader->requests), "make a pipe");
    must(pipe(loader->batches), "make a pipe");
    int pid = fork_helper("loader");
    if (pid == 0)
        load_batches(loader);
    // The first says that it has its name and its CPU. From then on the job has the pipe's other end
    // too, and like a trainer with a queue it waits for a dead loader for good.
    close(loader->batches[WRITE]);
    if (!receive_batch(loader))
        fail(EXIT_USAGE, "the loader did not start");
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", loader->batches[READ]);
    must(open(path, O_WRONLY), "keep the pipe open");
    for (int batch = 0; batch < PREFETCH; batch++)
        request(loader, &(struct chores){0});
    return pid;
}

int loaders_start(void) {
    int first = start(loaders);
    for (uint64_t loader = 1; loader < options.loaders; loader++)
        start(&loaders[loader]);
    return first;
}

void loaders_take_batch(const struct chores *chores) {
    static uint64_t taken;
    const struct loader *loader = &loaders[taken++ % options.loaders];
    receive_batch(loader);
    request(loader, chores);
}
