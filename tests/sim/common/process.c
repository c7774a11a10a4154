#include "common/process.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sched.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

void fail(int status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fprintf(stderr, "%s: ", program_invocation_short_name);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    _exit(status);
}

void must(long result, const char *what) {
    if (result < 0)
        fail(EXIT_FAILURE, "cannot %s: %s", what, strerror(errno));
}

void die_with(pid_t parent) {
    must(prctl(PR_SET_PDEATHSIG, SIGKILL), "ask to die with the parent");
    if (getppid() != parent)
        _exit(EXIT_FAILURE);
}

pid_t fork_helper(const char *name) {
    pid_t parent = getpid(), child = fork();
    must(child, "fork");
    if (child == 0) {
        die_with(parent);
        set_name(name);
        int null = open("/dev/null", O_RDWR);
        dup2(null, STDIN_FILENO);
        dup2(null, STDOUT_FILENO);
    }
    return child;
}

void set_name(const char *name) {
    if (name)
        must(prctl(PR_SET_NAME, name), "set the name");
}

void pin_to(uint64_t cpu) {
    if (cpu == ANY_CPU)
        return;
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET(cpu, &set);
    if (sched_setaffinity(0, sizeof set, &set) < 0)
        fail(EXIT_USAGE, "CPU %" PRIu64 " is not available: %s", cpu, strerror(errno));
}

pthread_t start_thread(const char *name, void *(*run)(void *), void *argument) {
    pthread_t thread;
    int error = pthread_create(&thread, NULL, run, argument);
    // Named from here, so that the name is there by the time the program reports that it is ready.
    if (!error && name)
        pthread_setname_np(thread, name);
    if (error)
        fail(EXIT_FAILURE, "cannot start a thread: %s", strerror(error));
    return thread;
}
