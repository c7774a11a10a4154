#include "job/gpu.h"
#include "job/library.h"
#include "job/options.h"

static CUcontext context;
static CUstream stream;
static CUevent event;
static CUfunction kernel;
static CUdeviceptr loss;

static void open_gpu(void) {
    CUmodule module;
    library_open("libcuda.so.1");
    CALL(cuInit, 0);
    CALL(cuCtxCreate_v2, &context, options.blocking_sync ? CU_CTX_SCHED_BLOCKING_SYNC : 0, 0);
    CALL(cuModuleLoadData, &module, "");
    CALL(cuModuleGetFunction, &kernel, module, "step");
    CALL(cuStreamCreate, &stream, 0);
    CALL(cuEventCreate, &event, 0);
    CALL(cuMemAlloc_v2, &loss, sizeof(float));
}

static void join(void) {
    CALL(cuCtxSetCurrent, context);
}

static void launch(uint64_t duration) {
    void *parameters[] = {&duration};
    CALL(cuLaunchKernel, kernel, 1, 1, 1, 32, 1, 1, 0, stream, parameters, NULL);
}

static void read_value(void) {
    float value;
    CALL(cuMemcpyDtoH_v2, &value, loss, sizeof value);
}

static void wait_for_work(void) {
    switch (options.wait) {
    case WAIT_STREAM:
        CALL(cuStreamSynchronize, stream);
        break;
    case WAIT_EVENT:
        CALL(cuEventRecord, event, stream);
        CALL(cuEventSynchronize, event);
        break;
    case WAIT_CONTEXT:
        CALL(cuCtxSynchronize_v2, context);
        break;
    case WAIT_COPY:
        read_value();
        break;
    case WAIT_POLL:
        library_poll("cuStreamQuery", stream);
        break;
    }
}

static void begin_capture(void) {
    CALL(cuStreamBeginCapture_v2, stream, 0);
}

static void end_capture(CUgraphExec *exec) {
    CUgraph graph;
    CALL(cuStreamEndCapture, stream, &graph);
    if (*exec)
        CALL(cuGraphExecDestroy, *exec);
    CALL(cuGraphInstantiateWithFlags, exec, graph, 0);
    CALL(cuGraphDestroy, graph);
}

static void launch_graph(CUgraphExec exec) {
    CALL(cuGraphLaunch, exec, stream);
}

static void cycle_memory(bool is_pinned) {
    CUdeviceptr block;
    void *pinned;
    if (is_pinned) {
        CALL(cuMemAllocHost_v2, &pinned, BLOCK_BYTES);
        CALL(cuMemFreeHost, pinned);
    } else {
        CALL(cuMemAlloc_v2, &block, BLOCK_BYTES);
        CALL(cuMemFree_v2, block);
    }
}

static void load_module(void) {
    CUmodule module;
    CALL(cuModuleLoadData, &module, "");
}

const struct gpu driver_gpu = {open_gpu,    join,         launch,     wait_for_work, begin_capture,
                               end_capture, launch_graph, read_value, cycle_memory,  load_module};
