// The simulated NCCL's exports, with NVIDIA's names and signatures.
#pragma once

#include <stddef.h>

#include "api/driver.h"

// The path of a file that the ranks share.
typedef struct {
    char internal[128];
} ncclUniqueId;
typedef struct communicator *ncclComm_t;

enum { ncclFloat32 = 7 };

EXPORT int ncclCommInitRank(ncclComm_t *comm, int ranks, ncclUniqueId id, int rank);
EXPORT int ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t *part, void *config);
EXPORT int ncclCommDestroy(ncclComm_t comm);
EXPORT int ncclAllReduce(const void *from, void *to, size_t count, int type, int op, ncclComm_t comm,
                         CUstream stream);
EXPORT int ncclAllGather(const void *from, void *to, size_t count, int type, ncclComm_t comm,
                         CUstream stream);
