#include "job/relay.h"

#include <poll.h>
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/parse.h"
#include "common/process.h"
#include "job/options.h"

enum { FUTEX, PIPE, SOCKET, POLL, CHILD };
enum { MOST = 8, READ = 0, WRITE = 1 };

static struct relay {
    uint64_t via;
    int requests[2], answers[2];
    sem_t asked, answered;
    struct chores chores;
} relays[MOST];
static struct relay *end = relays;

static const char *name_of(const struct relay *relay) {
    return relay + 1 == end ? "producer" : "relay";
}

static void receive(int file, void *data, size_t size) {
    if (read(file, data, size) != (ssize_t)size)
        _exit(EXIT_FAILURE);
}

static void ask(struct relay *relay, const struct chores *chores) {
    if (relay == end) {
        do_chores(chores);
    } else if (relay->via == FUTEX) {
        relay->chores = *chores;
        sem_post(&relay->asked);
        sem_wait(&relay->answered);
    } else if (relay->via == CHILD) {
        pid_t child = fork();
        must(child, "fork");
        if (child == 0) {
            set_name(name_of(relay));
            do_chores(chores);
            _exit(EXIT_SUCCESS);
        }
        must(waitpid(child, NULL, 0), "wait for a child");
    } else {
        must(write(relay->requests[WRITE], chores, sizeof *chores), "ask a relay");
        struct pollfd files[] = {{relay->answers[READ], POLLIN, 0}, {-1, 0, 0}};
        if (relay->via == POLL)
            must(poll(files, 2, -1), "poll");
        receive(relay->answers[READ], &(char){0}, 1);
    }
}

static void *serve_in_thread(void *argument) {
    for (struct relay *relay = argument;;) {
        sem_wait(&relay->asked);
        ask(relay + 1, &relay->chores);
        sem_post(&relay->answered);
    }
    return NULL;
}

static void start(struct relay *relay) {
    if (relay == end || relay->via == CHILD)
        return;
    if (relay->via == FUTEX) {
        start(relay + 1);
        sem_init(&relay->asked, 0, 0);
        sem_init(&relay->answered, 0, 0);
        start_thread(name_of(relay), serve_in_thread, relay);
        return;
    }
    for (int way = 0; way < 2; way++) {
        int *ends = way ? relay->answers : relay->requests;
        must(relay->via == SOCKET ? socketpair(AF_UNIX, SOCK_STREAM, 0, ends) : pipe(ends), "connect a relay");
    }
    if (fork_helper(name_of(relay)))
        return;
    pin_to(options.loader_cpu);
    start(relay + 1);
    for (struct chores chores;;) {
        receive(relay->requests[READ], &chores, sizeof chores);
        ask(relay + 1, &chores);
        must(write(relay->answers[WRITE], "", 1), "answer");
    }
}

void relays_start(void) {
    char *list = strdup(options.relays);
    for (char *rest = list, *word; (word = strsep(&rest, ",")); end++)
        if (end == relays + MOST || !parse_choice(word, "futex|pipe|socket|poll|child", &end->via) ||
            (end->via == CHILD && rest))
            fail(EXIT_USAGE, "--relays takes up to 8 of futex, pipe, socket and poll, and child last");
    free(list);
    start(relays);
}

void relays_ask(const struct chores *chores) {
    ask(relays, chores);
}
