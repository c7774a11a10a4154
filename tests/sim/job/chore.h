// Things that take a thread's time, each in a function whose name shows in stacks.
#pragma once

#include <stdint.h>

#define CHORES "burn|sleep|disk|mapped|socket|scan|bus"
enum { CHORE_BURN, CHORE_SLEEP, CHORE_DISK, CHORE_MAPPED, CHORE_SOCKET, CHORE_SCAN, CHORE_BUS, CHORE_COUNT };

// How much of each, in microseconds; `scan` is in pages. It is small enough for one write to a pipe.
struct chores {
    uint64_t amounts[CHORE_COUNT];
};

void do_chores(const struct chores *chores);

// Touches new memory until the process is killed.
void hoard_memory(void);
