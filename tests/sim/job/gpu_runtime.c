#include "api/runtime.h"
#include "job/gpu.h"
#include "job/library.h"
#include "job/options.h"

static CUstream stream;
static CUevent event;
static void *loss;

// The runtime knows a kernel by the address of a host function.
static void kernel_stub(void) {
}

static void open_gpu(void) {
    library_open("libcudart.so.13");
    CALL(cudaSetDeviceFlags, options.blocking_sync ? CU_CTX_SCHED_BLOCKING_SYNC : 0);
    CALL(cudaStreamCreate, &stream);
    CALL(cudaEventCreate, &event);
    CALL(cudaMalloc, &loss, sizeof(float));
}

// Every thread already shares the primary context.
static void join(void) {
}

static void launch(uint64_t duration) {
    void *parameters[] = {&duration};
    dim3 grid = {1, 1, 1}, block = {32, 1, 1};
    CALL(cudaLaunchKernel, kernel_stub, grid, block, parameters, 0, stream);
}

static void read_value(void) {
    float value;
    CALL(cudaMemcpy, &value, loss, sizeof value, cudaMemcpyDeviceToHost);
}

static void wait_for_work(void) {
    switch (options.wait) {
    case WAIT_STREAM:
        CALL(cudaStreamSynchronize, stream);
        break;
    case WAIT_EVENT:
        CALL(cudaEventRecord, event, stream);
        CALL(cudaEventSynchronize, event);
        break;
    case WAIT_CONTEXT:
        CALL(cudaDeviceSynchronize);
        break;
    case WAIT_COPY:
        read_value();
        break;
    case WAIT_POLL:
        library_poll("cudaStreamQuery", stream);
        break;
    }
}

static void begin_capture(void) {
    CALL(cudaStreamBeginCapture, stream, 0);
}

static void end_capture(CUgraphExec *exec) {
    CUgraph graph;
    CALL(cudaStreamEndCapture, stream, &graph);
    if (*exec)
        CALL(cudaGraphExecDestroy, *exec);
    CALL(cudaGraphInstantiate, exec, graph, 0);
    CALL(cudaGraphDestroy, graph);
}

static void launch_graph(CUgraphExec exec) {
    CALL(cudaGraphLaunch, exec, stream);
}

static void cycle_memory(bool is_pinned) {
    void *block;
    if (is_pinned) {
        CALL(cudaHostAlloc, &block, BLOCK_BYTES, 0);
        CALL(cudaFreeHost, block);
    } else {
        CALL(cudaMalloc, &block, BLOCK_BYTES);
        CALL(cudaFree, block);
    }
}

// As Triton does, it goes to the driver for this.
static void load_module(void) {
    CUmodule module;
    CALL(cuModuleLoadData, &module, "");
}

const struct gpu runtime_gpu = {open_gpu,    join,         launch,     wait_for_work, begin_capture,
                                end_capture, launch_graph, read_value, cycle_memory,  load_module};
