#include "job/ranks.h"

#include <stdio.h>

#include "api/nccl.h"
#include "job/library.h"
#include "job/options.h"

static __typeof__(ncclCommInitRank) *init;
static __typeof__(ncclAllReduce) *all_reduce;

void ranks_open(void) {
    void *library = library_load("libnccl.so.2");
    init = library_find_in(library, "ncclCommInitRank");
    all_reduce = library_find_in(library, "ncclAllReduce");
}

// The communicator is made in the first step, so that a paused job can be probed before.
void ranks_reduce(uint64_t count) {
    static ncclComm_t comm;
    if (!comm) {
        ncclUniqueId id = {0};
        snprintf(id.internal, sizeof id.internal, "%s", options.world);
        library_check("ncclCommInitRank", init(&comm, (int)options.ranks, id, (int)options.rank));
    }
    library_check("ncclAllReduce", all_reduce(NULL, NULL, count, ncclFloat32, 0, comm, NULL));
}
