// Streams: one timeline each, and a bounded queue.

#include "common/clock.h"
#include "driver/device.h"

static _Thread_local CUstream per_thread_handle;
static uint64_t (*_Atomic gate)(void);

static uint64_t later(uint64_t a, uint64_t b) {
    return a > b ? a : b;
}

static struct stream *new_stream(CUstream *handle) {
    struct stream *stream = object_create(STREAM, sizeof *stream, context_current(), 0);
    hand_out(handle, &stream->object);
    return stream;
}

struct stream *stream_find(CUstream handle) {
    if (handle != CU_STREAM_LEGACY && handle != CU_STREAM_PER_THREAD)
        return object_find(STREAM, handle);
    CUstream *implicit =
        handle == CU_STREAM_LEGACY ? &context_current()->legacy_stream : &per_thread_handle;
    struct stream *stream = object_find(STREAM, *implicit);
    return stream ? stream : new_stream(implicit);
}

static bool is_legacy(const struct stream *stream) {
    return (CUstream)stream->object.handle == stream->object.owner->legacy_stream;
}

// The legacy stream waits for every stream of its context, and they all wait for it.
uint64_t stream_done_at(const struct stream *stream) {
    const struct context *context = stream->object.owner;
    return later(stream->done_at, is_legacy(stream) ? context->done_at : context->legacy_done_at);
}

static void enqueue(struct stream *stream, uint64_t duration) {
    struct context *context = stream->object.owner;
    stream->done_at = later(now(), stream_done_at(stream)) + duration;
    stream->ends[stream->submitted++ % QUEUE_DEPTH] = stream->done_at;
    context->done_at = later(context->done_at, stream->done_at);
    if (is_legacy(stream))
        context->legacy_done_at = stream->done_at;
}

int stream_submit(CUstream handle, uint64_t duration) {
    // While this thread waits for a slot, another may take it or destroy the stream.
    for (;;) {
        lock();
        struct stream *stream = stream_find(handle);
        if (!stream)
            return unlock_with(CUDA_ERROR_INVALID_HANDLE);
        if (stream->capturing) {
            stream->captured_ns += duration;
            return unlock_with(CUDA_SUCCESS);
        }
        uint64_t slot_free_at = stream->ends[stream->submitted % QUEUE_DEPTH];
        if (slot_free_at <= now()) {
            enqueue(stream, duration);
            return unlock_with(CUDA_SUCCESS);
        }
        unlock_and_wait(slot_free_at, false);
    }
}

void gpusim_set_gate(uint64_t (*new_gate)(void)) {
    gate = new_gate;
}

uint64_t gpusim_done_at(CUstream handle) {
    lock();
    struct stream *stream = stream_find(handle ? handle : CU_STREAM_LEGACY);
    uint64_t done_at = later(now(), stream ? stream_done_at(stream) : 0);
    unlock();
    return done_at;
}

// The deadline, put off until the peers have caught up. No peer wakes this thread, as none would on a GPU.
static uint64_t pass_gate(uint64_t deadline, bool blocking) {
    uint64_t open_at = 0;
    while (gate && !(open_at = gate()))
        (blocking ? sleep_until : spin_until)(later(deadline, now() + 500 * US));
    return later(deadline, open_at);
}

int unlock_and_wait(uint64_t deadline, bool blocking) {
    unlock();
    deadline = pass_gate(deadline, blocking);
    if (!blocking)
        spin_until(deadline);
    else if (now() < deadline)
        sleep_until(deadline);
    return CUDA_SUCCESS;
}

static int check_waitable(const struct stream *stream) {
    if (!stream)
        return CUDA_ERROR_INVALID_HANDLE;
    return stream->capturing ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED : CUDA_SUCCESS;
}

int stream_synchronize(CUstream handle) {
    lock();
    struct stream *stream = stream_find(handle);
    int error = check_waitable(stream);
    if (error)
        return unlock_with(error);
    return unlock_and_wait(stream_done_at(stream), stream->object.owner->blocking_sync);
}

static int query(CUstream handle) {
    struct stream *stream = stream_find(handle);
    int error = check_waitable(stream);
    if (error)
        return error;
    uint64_t open_at = gate ? gate() : 1;
    return !open_at || now() < later(open_at, stream_done_at(stream)) ? CUDA_ERROR_NOT_READY
                                                                      : CUDA_SUCCESS;
}

int cuStreamCreate(CUstream *stream, unsigned flags) {
    if (!stream)
        return CUDA_ERROR_INVALID_VALUE;
    lock();
    new_stream(stream);
    return unlock_with(CUDA_SUCCESS);
}

int cuStreamDestroy_v2(CUstream stream) {
    return LOCKED(object_destroy(STREAM, stream));
}

DEFINE_PAIR(cuStreamSynchronize, _ptsz, (CUstream stream), stream_synchronize(RESOLVE(stream)))

DEFINE_PAIR(cuStreamQuery, _ptsz, (CUstream stream), LOCKED(query(RESOLVE(stream))))
