// What the programs ask of the operating system. Every failure here ends the program.
#pragma once

#include <pthread.h>
#include <stdint.h>
#include <stdnoreturn.h>
#include <sys/types.h>

enum { EXIT_USAGE = 2 };

#define ANY_CPU UINT64_MAX

// A function that keeps its name and its frame in stacks.
#define NAMED static __attribute__((noinline, used))

__attribute__((format(printf, 2, 3))) noreturn void fail(int status, const char *format, ...);

// Fails with `what` and errno if `result` is negative.
void must(long result, const char *what);

// `parent` is read beforehand, since it may be gone before the request takes effect.
void die_with(pid_t parent);

// Like fork(), for a child that has this name, no standard input or output, and dies with its parent.
pid_t fork_helper(const char *name);

// Both apply to this thread, and to the threads and children that it starts later.
void set_name(const char *name);
void pin_to(uint64_t cpu);

// A null `name` keeps the caller's.
pthread_t start_thread(const char *name, void *(*run)(void *), void *argument);
