// With --world, the job is one rank of several, which meet in an all-reduce before each wait.
#pragma once

#include <stdint.h>

void ranks_open(void);
void ranks_reduce(uint64_t count);
