// Commands on stdin, which change the job from its next step.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "job/chore.h"

#define DOERS "step|loader|producer|logger"
enum { BY_STEP, BY_LOADER, BY_PRODUCER, BY_LOGGER, DOER_COUNT };

// What one step is asked to do.
struct orders {
    uint64_t kernel_us, host_us, sleep_us;
    uint64_t spin_threads, sync_every, churn_every, recapture_us;
    struct chores chores[DOER_COUNT];
    struct once {
        uint64_t kernel_ms, sleep_ms, poll_ms, compile_ms, free_pinned_ms, deadlock, hoard, reduce;
        struct chores chores[DOER_COUNT];
    } once;
};

// Starts the `control` thread, and reports `ready` before that thread can answer anything.
void control_start(int loader_pid);

// Blocks while the job is paused. False when it is time to stop.
bool control_next_step(uint64_t steps_done, struct orders *orders);
