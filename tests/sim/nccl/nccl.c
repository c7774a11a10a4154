// Ranks meet in a shared file. A collective returns at once, and the driver's waits then last until
// every rank's device has reached the same one.

#include "api/nccl.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { MOST_RANKS = 64, KEPT = 64, SYSTEM_ERROR = 2, INVALID_ARGUMENT = 4 };

struct seat {
    _Atomic uint64_t count;
    struct {
        uint64_t what, reached_at;
    } calls[KEPT];
};

struct communicator {
    struct seat *seats;
    int rank, ranks;
};

// Only the first that a process makes holds its device up.
static ncclComm_t world;

static uint64_t gate(void) {
    const struct seat *own = &world->seats[world->rank];
    uint64_t count = own->count, done_at = 1;
    for (const struct seat *seat = world->seats; seat < world->seats + world->ranks; seat++) {
        if (seat->count < count)
            return 0;
        for (uint64_t number = count > KEPT / 2 ? count - KEPT / 2 : 0; number < count; number++) {
            if (seat->calls[number % KEPT].what != own->calls[number % KEPT].what)
                return 0;
            if (seat->calls[number % KEPT].reached_at > done_at)
                done_at = seat->calls[number % KEPT].reached_at;
        }
    }
    return done_at;
}

int ncclCommInitRank(ncclComm_t *comm, int ranks, ncclUniqueId id, int rank) {
    size_t size = MOST_RANKS * sizeof(struct seat);
    if (!comm || world || rank < 0 || rank >= ranks || ranks > MOST_RANKS)
        return INVALID_ARGUMENT;
    int file = open(id.internal, O_RDWR | O_CREAT, 0600);
    if (file < 0 || ftruncate(file, (off_t)size) < 0)
        return SYSTEM_ERROR;
    struct seat *seats = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    if (seats == MAP_FAILED || !(world = malloc(sizeof *world)))
        return SYSTEM_ERROR;
    *world = (struct communicator){seats, rank, ranks};
    *comm = world;
    gpusim_set_gate(gate);
    return 0;
}

int ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t *part, void *config) {
    if (!comm || !part)
        return INVALID_ARGUMENT;
    *part = color < 0 ? NULL : calloc(1, sizeof **part);
    return 0;
}

int ncclCommDestroy(ncclComm_t comm) {
    if (comm == world) {
        gpusim_set_gate(NULL);
        world = NULL;
    }
    free(comm);
    return 0;
}

static int enqueue(uint64_t what, ncclComm_t comm, CUstream stream) {
    if (!comm)
        return INVALID_ARGUMENT;
    if (comm == world) {
        struct seat *own = &comm->seats[comm->rank];
        own->calls[own->count % KEPT].what = what;
        own->calls[own->count % KEPT].reached_at = gpusim_done_at(stream);
        own->count++;
    }
    return 0;
}

int ncclAllReduce(const void *from, void *to, size_t count, int type, int op, ncclComm_t comm,
                  CUstream stream) {
    return enqueue(2 * count, comm, stream);
}

int ncclAllGather(const void *from, void *to, size_t count, int type, ncclComm_t comm,
                  CUstream stream) {
    return enqueue(2 * count + 1, comm, stream);
}
