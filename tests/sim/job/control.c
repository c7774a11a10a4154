#include "job/control.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/parse.h"
#include "common/process.h"
#include "common/report.h"
#include "job/options.h"

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static struct orders next;
static uint64_t current_step;
static bool paused, quitting;

static const struct {
    const char *prefix;
    uint64_t *value;
} settings[] = {
    {"kernel-us ", &next.kernel_us},
    {"host-us ", &next.host_us},
    {"sleep-us ", &next.sleep_us},
    {"spin-threads ", &next.spin_threads},
    {"sync-every ", &next.sync_every},
    {"churn-every ", &next.churn_every},
    {"recapture-us ", &next.recapture_us},
    {"once kernel-ms ", &next.once.kernel_ms},
    {"once sleep-ms ", &next.once.sleep_ms},
    {"once poll-ms ", &next.once.poll_ms},
    {"once compile-ms ", &next.once.compile_ms},
    {"once free-pinned-ms ", &next.once.free_pinned_ms},
    {"once deadlock ", &next.once.deadlock},
    {"once hoard ", &next.once.hoard},
    {"once reduce ", &next.once.reduce},
};

// As in `loader disk 5000`, perhaps after `once`.
static bool apply_chore(const char *line) {
    char words[64], *rest = words;
    bool is_once = strncmp(line, "once ", 5) == 0;
    snprintf(words, sizeof words, "%s", line + (is_once ? 5 : 0));
    const char *who = next_word(&rest), *what = next_word(&rest);
    uint64_t doer, chore, amount;
    if (!what || !parse_choice(who, DOERS, &doer) || !parse_choice(what, CHORES, &chore) ||
        !parse_number(rest, MAX_NUMBER, &amount))
        return false;
    (is_once ? next.once.chores : next.chores)[doer].amounts[chore] = amount;
    return true;
}

static bool apply(const char *line) {
    if (strcmp(line, "go") == 0) {
        paused = false;
        return true;
    }
    if (strcmp(line, "quit") == 0) {
        quitting = true;
        return true;
    }
    for (size_t row = 0; row < sizeof settings / sizeof *settings; row++) {
        size_t length = strlen(settings[row].prefix);
        uint64_t value;
        if (strncmp(line, settings[row].prefix, length) == 0 &&
            parse_number(line + length, MAX_NUMBER, &value)) {
            *settings[row].value = value;
            return true;
        }
    }
    return apply_chore(line);
}

static void *serve(void *unused) {
    (void)unused;
    for (const char *line = ""; line;) {
        line = next_line();
        // Answering under the lock puts the answer before anything that the command causes.
        pthread_mutex_lock(&mutex);
        if (!line)
            quitting |= options.steps == UNTIL_TOLD || paused;
        else if (apply(line))
            report("ack", "\"step\":%" PRIu64 ",\"mono_ns\":%" PRIu64, current_step, now());
        else
            report_error("not a command: %s", line);
        pthread_cond_signal(&changed);
        pthread_mutex_unlock(&mutex);
    }
    return NULL;
}

void control_start(int loader_pid) {
    next = (struct orders){.kernel_us = options.kernel_us, .host_us = options.host_us};
    paused = options.paused;
    pthread_mutex_lock(&mutex);
    start_thread("control", serve, NULL);
    if (loader_pid)
        report("ready", "\"pid\":%d,\"loader_pid\":%d", getpid(), loader_pid);
    else
        report("ready", "\"pid\":%d", getpid());
    pthread_mutex_unlock(&mutex);
}

bool control_next_step(uint64_t steps_done, struct orders *orders) {
    pthread_mutex_lock(&mutex);
    while (paused && !quitting)
        pthread_cond_wait(&changed, &mutex);
    // At the end the lock is kept, so that no answer can follow the `done` line.
    if (quitting || steps_done == options.steps)
        return false;
    current_step = steps_done + 1;
    *orders = next;
    for (int doer = 0; doer < DOER_COUNT; doer++)
        for (int chore = 0; chore < CHORE_COUNT; chore++)
            orders->chores[doer].amounts[chore] += next.once.chores[doer].amounts[chore];
    next.once = (struct once){0};
    pthread_mutex_unlock(&mutex);
    return true;
}
