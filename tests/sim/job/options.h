// The job's command line. README.md describes each option.
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { API_DRIVER, API_RUNTIME };
enum { WAIT_STREAM, WAIT_EVENT, WAIT_CONTEXT, WAIT_COPY, WAIT_POLL };
enum { MAX_WAITS = 1000, MAX_LOADERS = 16 };

#define UNTIL_TOLD UINT64_MAX

struct options {
    const char *lib_dir, *name, *data, *relays, *compiler, *world;
    uint64_t cpu, api, wait, launches, waits, kernel_us, host_us, rounds;
    uint64_t jitter, seed, warmup_steps, steps;
    double warmup_factor;
    uint64_t loader_us, loader_cpu, loaders, idle_threads, bunch, port, rank, ranks;
    bool blocking_sync, launcher_thread, graph, logger, print_steps, paused;
};

// Constant once it has been read.
extern struct options options;

void read_options(char **argv);
