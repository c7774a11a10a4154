// The job's use of CUDA, through either API. A call that fails ends the job.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "api/driver.h"

enum { BLOCK_BYTES = 16 << 20 };

struct gpu {
    // Loads the library, and makes the one stream that all work goes to.
    void (*open)(void);
    // Once on each further thread that makes calls.
    void (*join)(void);
    void (*launch)(uint64_t duration);
    // Waits for all work, in the way that --wait asks for.
    void (*wait)(void);
    void (*begin_capture)(void);
    // Replaces `*exec`, which may be null.
    void (*end_capture)(CUgraphExec *exec);
    void (*launch_graph)(CUgraphExec exec);
    // Copies four bytes to the host.
    void (*read_value)(void);
    // Allocates a block and frees it, which waits for the device.
    void (*cycle_memory)(bool is_pinned);
    void (*load_module)(void);
};

extern const struct gpu driver_gpu, runtime_gpu;
