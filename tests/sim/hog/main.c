// Holds a CPU, for a limited time in case the test that started it goes wrong.

#include <inttypes.h>
#include <sched.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/parse.h"
#include "common/process.h"
#include "common/report.h"

static pthread_barrier_t start;
static uint64_t began, deadline, burst_ms, every_ms = 1000;

// Any thread ends the process: under SCHED_FIFO only one of them ever gets the CPU.
static void *spin(void *unused) {
    (void)unused;
    pthread_barrier_wait(&start);
    for (uint64_t from = began; burst_ms && from < deadline; from += every_ms * MS) {
        sleep_until(from);
        spin_until(from + burst_ms * MS);
    }
    spin_until(deadline);
    _exit(EXIT_SUCCESS);
}

int main(int argc, char **argv) {
    (void)argc;
    die_with(getppid());
    const char *name = NULL;
    uint64_t cpu = ANY_CPU, threads = 1, seconds = 60;
    bool fifo = false;
    const struct option_spec specs[] = {
        {"--name", .text = &name},
        {"--cpu", .number = &cpu, .max = CPU_SETSIZE - 1},
        {"--threads", .number = &threads, .min = 1, .max = 1024},
        {"--fifo", .flag = &fifo},
        {"--seconds", .number = &seconds, .min = 1},
        {"--burst-ms", .number = &burst_ms},
        {"--every-ms", .number = &every_ms, .min = 1},
        {0},
    };
    parse_options(argv, specs);

    set_name(name);
    pin_to(cpu);
    if (fifo)
        must(sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){.sched_priority = 1}),
             "use SCHED_FIFO");
    began = now();
    deadline = began + seconds * SECOND;
    pthread_barrier_init(&start, NULL, (unsigned)threads);
    for (uint64_t thread = 1; thread < threads; thread++)
        start_thread(NULL, spin, NULL);
    report("ready", "\"pid\":%d,\"mono_ns\":%" PRIu64, getpid(), now());
    spin(NULL);
}
