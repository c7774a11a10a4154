// The job's other threads and children, which get in its way when told to.
#pragma once

#include "job/control.h"
#include "job/gpu.h"

// Starts what the orders newly ask for, and meets it as one step does.
void meet_rivals(const struct gpu *gpu, const struct orders *orders);
