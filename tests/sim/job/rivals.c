#include "job/rivals.h"

#include <semaphore.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/process.h"
#include "job/options.h"

static pthread_mutex_t metrics = PTHREAD_MUTEX_INITIALIZER, table = PTHREAD_MUTEX_INITIALIZER;
static sem_t asked, holding;
static const struct gpu *device;
static struct orders latest;

static void *spin(void *unused) {
    spin_until(UINT64_MAX);
    return unused;
}

NAMED void flush_metrics(void) {
    do_chores(&latest.chores[BY_LOGGER]);
}

NAMED void update_table(void) {
    pthread_mutex_lock(&table);
    pthread_mutex_unlock(&table);
}

static void *log_metrics(void *unused) {
    pin_to(options.loader_cpu);
    device->join();
    for (;;) {
        sem_wait(&asked);
        pthread_mutex_lock(&metrics);
        sem_post(&holding);
        flush_metrics();
        if (latest.once.deadlock)
            update_table();
        if (latest.once.free_pinned_ms) {
            device->launch(latest.once.free_pinned_ms * MS);
            device->cycle_memory(true);
        }
        pthread_mutex_unlock(&metrics);
    }
    return unused;
}

// The logger has the lock by the time the step wants it.
NAMED void record_metrics(const struct orders *orders) {
    static bool is_started;
    if (!is_started) {
        sem_init(&asked, 0, 0);
        sem_init(&holding, 0, 0);
        start_thread("logger", log_metrics, NULL);
        is_started = true;
    }
    latest = *orders;
    pthread_mutex_lock(&table);
    sem_post(&asked);
    sem_wait(&holding);
    pthread_mutex_lock(&metrics);
    pthread_mutex_unlock(&metrics);
    pthread_mutex_unlock(&table);
}

NAMED void compile_kernel(uint64_t millis) {
    int child = fork_helper(options.compiler);
    if (child == 0) {
        burn(millis * MS);
        _exit(EXIT_SUCCESS);
    }
    must(waitpid(child, NULL, 0), "wait for the compiler");
    device->load_module();
}

void meet_rivals(const struct gpu *gpu, const struct orders *orders) {
    static uint64_t spinning;
    if (!device)
        device = gpu;
    for (; spinning < orders->spin_threads; spinning++)
        start_thread("omp", spin, NULL);
    if (options.logger)
        record_metrics(orders);
    if (orders->once.compile_ms)
        compile_kernel(orders->once.compile_ms);
}
