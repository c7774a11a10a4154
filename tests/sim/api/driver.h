// The part of the CUDA driver API that is simulated. It matches NVIDIA's ABI, not its types:
// results and enums are plain integers, and handles are untyped pointers.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "api/export.h"

typedef void *CUcontext, *CUstream, *CUevent, *CUmodule, *CUfunction, *CUgraph, *CUgraphExec;
typedef uint64_t CUdeviceptr;

// The runtime uses the same numbers.
enum {
    CUDA_SUCCESS = 0,
    CUDA_ERROR_INVALID_VALUE = 1,
    CUDA_ERROR_OUT_OF_MEMORY = 2,
    CUDA_ERROR_INVALID_DEVICE = 101,
    CUDA_ERROR_INVALID_CONTEXT = 201,
    CUDA_ERROR_INVALID_HANDLE = 400,
    CUDA_ERROR_ILLEGAL_STATE = 401,
    CUDA_ERROR_NOT_READY = 600,
    CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED = 900,
};

enum { CU_CTX_SCHED_BLOCKING_SYNC = 4, CU_EVENT_BLOCKING_SYNC = 1 };

enum { DEVICE_COUNT = 2 };
enum { CU_MEM_LOCATION_TYPE_DEVICE = 1, CU_MEM_LOCATION_TYPE_HOST = 2 };

typedef struct {
    int type, handle_types;
    struct {
        int type, id;
    } location;
    uint64_t unused[2];
} CUmemAllocationProp;

// The simulator's own account of one device, or of pinned host memory.
struct pool_totals {
    struct {
        uint64_t bytes, calls;
    } allocated, freed, implicitly_freed;
};

// Not NVIDIA's. Pinned host memory comes after the devices.
EXPORT void gpusim_totals(struct pool_totals totals[DEVICE_COUNT + 1]);

#define CU_STREAM_LEGACY ((CUstream)1)
#define CU_STREAM_PER_THREAD ((CUstream)2)

typedef struct {
    unsigned grid[3], block[3], shared_bytes;
    CUstream stream;
    void *attributes;
    unsigned attribute_count;
} CUlaunchConfig;

#define LAUNCH_SHAPE                                                                       \
    unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x, unsigned block_y, \
        unsigned block_z, unsigned shared_bytes

EXPORT int cuInit(unsigned flags);
EXPORT int cuDriverGetVersion(int *version);
EXPORT int cuGetProcAddress_v2(const char *symbol, void **function, int version, uint64_t flags,
                               int *status);
EXPORT int cuDeviceGet(int *device, int ordinal);
EXPORT int cuDeviceGetCount(int *count);
EXPORT int cuCtxCreate_v2(CUcontext *context, unsigned flags, int device);
EXPORT int cuCtxCreate_v4(CUcontext *context, void *parameters, unsigned flags, int device);
EXPORT int cuCtxSetCurrent(CUcontext context);
EXPORT int cuCtxPushCurrent_v2(CUcontext context);
EXPORT int cuCtxPopCurrent_v2(CUcontext *context);
EXPORT int cuCtxGetDevice(int *device);
EXPORT int cuCtxDestroy(CUcontext context);
EXPORT int cuCtxDestroy_v2(CUcontext context);
EXPORT int cuCtxSynchronize(void);
EXPORT int cuCtxSynchronize_v2(CUcontext context);
EXPORT int cuDevicePrimaryCtxRetain(CUcontext *context, int device);
EXPORT int cuDevicePrimaryCtxSetFlags_v2(int device, unsigned flags);
EXPORT int cuDevicePrimaryCtxReset_v2(int device);

EXPORT int cuModuleLoad(CUmodule *module, const char *path);
EXPORT int cuModuleLoadData(CUmodule *module, const void *image);
EXPORT int cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned option_count,
                              int *options, void **values);
EXPORT int cuModuleLoadFatBinary(CUmodule *module, const void *image);
EXPORT int cuModuleGetFunction(CUfunction *kernel, CUmodule module, const char *name);
EXPORT int cuFuncLoad(CUfunction kernel);
EXPORT int cuModuleUnload(CUmodule module);

EXPORT int cuStreamCreate(CUstream *stream, unsigned flags);
EXPORT int cuStreamDestroy_v2(CUstream stream);
DECLARE_PAIR(cuStreamSynchronize, _ptsz, (CUstream stream));
DECLARE_PAIR(cuStreamQuery, _ptsz, (CUstream stream));

EXPORT int cuLaunchHostFunc(CUstream stream, void (*function)(void *), void *argument);
DECLARE_PAIR(cuLaunchKernel, _ptsz,
             (CUfunction kernel, LAUNCH_SHAPE, CUstream stream, void **parameters, void **extra));
DECLARE_PAIR(cuLaunchKernelEx, _ptsz,
             (const CUlaunchConfig *config, CUfunction kernel, void **parameters, void **extra));
DECLARE_PAIR(cuLaunchCooperativeKernel, _ptsz,
             (CUfunction kernel, LAUNCH_SHAPE, CUstream stream, void **parameters));

EXPORT int cuEventCreate(CUevent *event, unsigned flags);
EXPORT int cuEventDestroy_v2(CUevent event);
EXPORT int cuEventQuery(CUevent event);
EXPORT int cuEventSynchronize(CUevent event);
DECLARE_PAIR(cuEventRecord, _ptsz, (CUevent event, CUstream stream));
DECLARE_PAIR(cuStreamWaitEvent, _ptsz, (CUstream stream, CUevent event, unsigned flags));

DECLARE_PAIR(cuMemcpy, _ptds, (CUdeviceptr to, CUdeviceptr from, size_t bytes));
DECLARE_PAIR(cuMemcpyHtoD_v2, _ptds, (CUdeviceptr to, const void *from, size_t bytes));
DECLARE_PAIR(cuMemcpyDtoH_v2, _ptds, (void *to, CUdeviceptr from, size_t bytes));
DECLARE_PAIR(cuMemcpyDtoD_v2, _ptds, (CUdeviceptr to, CUdeviceptr from, size_t bytes));
DECLARE_PAIR(cuMemcpyAsync, _ptsz,
             (CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream));
DECLARE_PAIR(cuMemcpyHtoDAsync_v2, _ptsz,
             (CUdeviceptr to, const void *from, size_t bytes, CUstream stream));
DECLARE_PAIR(cuMemcpyDtoHAsync_v2, _ptsz,
             (void *to, CUdeviceptr from, size_t bytes, CUstream stream));
DECLARE_PAIR(cuMemcpyDtoDAsync_v2, _ptsz,
             (CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream));

EXPORT int cuMemAlloc_v2(CUdeviceptr *address, size_t bytes);
EXPORT int cuMemAllocManaged(CUdeviceptr *address, size_t bytes, unsigned flags);
EXPORT int cuMemAllocPitch_v2(CUdeviceptr *address, size_t *pitch, size_t width, size_t height,
                              unsigned element_bytes);
EXPORT int cuMemFree_v2(CUdeviceptr address);
EXPORT int cuMemAllocHost_v2(void **address, size_t bytes);
EXPORT int cuMemHostAlloc(void **address, size_t bytes, unsigned flags);
EXPORT int cuMemFreeHost(void *address);
EXPORT int cuMemHostRegister_v2(void *address, size_t bytes, unsigned flags);
EXPORT int cuMemHostUnregister(void *address);
EXPORT int cuMemCreate(uint64_t *allocation, size_t bytes, const CUmemAllocationProp *properties,
                       uint64_t flags);
EXPORT int cuMemAddressReserve(CUdeviceptr *address, size_t bytes, size_t alignment,
                               CUdeviceptr wish, uint64_t flags);
EXPORT int cuMemMap(CUdeviceptr address, size_t bytes, size_t offset, uint64_t allocation,
                    uint64_t flags);
EXPORT int cuMemUnmap(CUdeviceptr address, size_t bytes);
EXPORT int cuMemRelease(uint64_t allocation);
EXPORT int cuMemGetInfo_v2(size_t *free_bytes, size_t *total_bytes);
DECLARE_PAIR(cuMemAllocAsync, _ptsz, (CUdeviceptr * address, size_t bytes, CUstream stream));
DECLARE_PAIR(cuMemAllocFromPoolAsync, _ptsz,
             (CUdeviceptr * address, size_t bytes, void *pool, CUstream stream));
DECLARE_PAIR(cuMemFreeAsync, _ptsz, (CUdeviceptr address, CUstream stream));

DECLARE_PAIR(cuStreamBeginCapture_v2, _ptsz, (CUstream stream, int mode));
DECLARE_PAIR(cuStreamEndCapture, _ptsz, (CUstream stream, CUgraph *graph));
DECLARE_PAIR(cuGraphLaunch, _ptsz, (CUgraphExec exec, CUstream stream));
EXPORT int cuGraphInstantiate_v2(CUgraphExec *exec, CUgraph graph, void **bad_node, char *log,
                                 size_t log_bytes);
EXPORT int cuGraphInstantiateWithFlags(CUgraphExec *exec, CUgraph graph, uint64_t flags);
EXPORT int cuGraphDestroy(CUgraph graph);
EXPORT int cuGraphExecDestroy(CUgraphExec exec);

// For the simulated NCCL. The gate says when the collectives so far end, or 0 while a peer has yet to join them.
EXPORT void gpusim_set_gate(uint64_t (*gate)(void));
EXPORT uint64_t gpusim_done_at(CUstream stream);
