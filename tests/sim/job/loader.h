// Child processes that make batches, as a data loader's workers do.
#pragma once

#include "job/chore.h"

// Returns the first one's pid.
int loaders_start(void);

// The next batch that this loader makes comes with the chores.
void loaders_take_batch(const struct chores *chores);
