// A loop that uses CUDA as a training job does. README.md lists its options and commands.

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/process.h"
#include "common/report.h"
#include "job/launcher.h"
#include "job/loader.h"
#include "job/options.h"
#include "job/ranks.h"
#include "job/relay.h"
#include "job/step.h"

static const struct gpu *gpu;

static void *idle(void *unused) {
    for (;;)
        pause();
    return unused;
}

static void join_gpu(void *unused) {
    (void)unused;
    gpu->join();
}

static void start(void) {
    set_name(options.name);
    pin_to(options.cpu);
    gpu = options.api == API_RUNTIME ? &runtime_gpu : &driver_gpu;
    gpu->open();
    if (options.world)
        ranks_open();
    // Forked with the libraries mapped, as PyTorch's workers are.
    int loader_pid = options.loader_us ? loaders_start() : 0;
    if (options.relays)
        relays_start();
    for (uint64_t thread = 0; thread < options.idle_threads; thread++)
        start_thread("idle", idle, NULL);
    if (options.launcher_thread) {
        launcher_start();
        launcher_run(join_gpu, NULL);
    }
    control_start(loader_pid);
}

int main(int argc, char **argv) {
    (void)argc;
    die_with(getppid());
    read_options(argv);
    start();

    struct totals totals = {0};
    uint64_t started = 0, ended = 0;
    for (struct orders orders; control_next_step(totals.steps, &orders);) {
        if (totals.steps == 0)
            started = now();
        run_step(gpu, &orders, &totals);
        ended = now();
        if (options.print_steps)
            report("step", "\"step\":%" PRIu64 ",\"mono_ns\":%" PRIu64, totals.steps, ended);
    }
    report("done",
           "\"steps\":%" PRIu64 ",\"launches\":%" PRIu64 ",\"graph_launches\":%" PRIu64
           ",\"waits\":%" PRIu64 ",\"checksum\":%" PRIu64 ",\"ideal_ns\":%" PRIu64
           ",\"seconds\":%.6f",
           totals.steps, totals.launches, totals.graph_launches, totals.waits, totals.checksum,
           totals.ideal_ns, (double)(ended - started) / SECOND);
    // exit() may wait for stdin's lock, which the control thread holds while it reads.
    _exit(EXIT_SUCCESS);
}
