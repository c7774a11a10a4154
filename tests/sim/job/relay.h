// A row of threads and processes, of which each asks the next and waits for its answer.
#pragma once

#include "job/chore.h"

void relays_start(void);

// Returns when the last has done the chores.
void relays_ask(const struct chores *chores);
