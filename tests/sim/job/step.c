#include "job/step.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/process.h"
#include "job/launcher.h"
#include "job/loader.h"
#include "job/options.h"
#include "job/ranks.h"
#include "job/relay.h"
#include "job/rivals.h"

// The launches before one wait.
struct part {
    const struct gpu *gpu;
    const struct orders *orders;
    struct totals *totals;
    uint64_t index, launches;
    uint64_t kernel_ns, host_ns_per_launch, long_kernel_ns;
};

// SplitMix64, so that a seed gives the same steps everywhere.
static double random_fraction(void) {
    static uint64_t draws;
    uint64_t bits = options.seed + ++draws * 0x9e3779b97f4a7c15;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
    return (double)((bits ^ (bits >> 31)) >> 11) / 0x1p53;
}

// A duration as this step has it, after jitter and warm-up.
static uint64_t vary(uint64_t duration, uint64_t steps_done) {
    double factor = 1 + (2 * random_fraction() - 1) * (double)options.jitter / 100;
    if (steps_done < options.warmup_steps)
        factor *= options.warmup_factor;
    return (uint64_t)((double)duration * factor);
}

// Each part has one launch, and they share the rest as 1 : 2 : 3 and so on.
static uint64_t launches_before(uint64_t part, uint64_t parts) {
    return part + (options.launches - parts) * part * (part + 1) / (parts * (parts + 1));
}

// Not inlined, so that stacks name it. A burn overshoots, so the next one is that much shorter.
__attribute__((noinline)) static void host_work(uint64_t duration) {
    static int64_t owed;
    owed += (int64_t)duration;
    if (owed > 0)
        owed -= (int64_t)burn((uint64_t)owed);
}

// A fixed amount of work, unlike a burn: whatever interrupts it makes it take longer.
__attribute__((noinline)) static uint64_t compute(uint64_t value, uint64_t rounds) {
    for (uint64_t round = 0; round < rounds; round++)
        value = (value ^ value >> 29) * 0xbf58476d1ce4e5b9 + round;
    return value;
}

// What a step's rounds would take at the CPU's present speed, if nothing interrupted them.
static void add_ideal_time(struct totals *totals) {
    enum { ROUNDS = 4000, TRIES = 3 };
    uint64_t fastest = UINT64_MAX;
    for (int try = 0; try < TRIES; try++) {
        uint64_t started = now();
        totals->checksum = compute(totals->checksum, ROUNDS);
        uint64_t took = now() - started;
        fastest = took < fastest ? took : fastest;
    }
    totals->ideal_ns += fastest * options.rounds * options.launches / ROUNDS;
}

static void launch(const struct part *part, uint64_t duration) {
    part->totals->checksum = compute(part->totals->checksum, options.rounds);
    part->gpu->launch(duration);
    part->totals->launches++;
}

static void replay(const struct part *part) {
    static struct {
        CUgraphExec exec;
        uint64_t kernel_ns;
    } graphs[MAX_WAITS];

    CUgraphExec *exec = &graphs[part->index].exec;
    if (!*exec || graphs[part->index].kernel_ns != part->kernel_ns || part->orders->recapture_us) {
        part->gpu->begin_capture();
        host_work(part->orders->recapture_us * US * part->launches / options.launches);
        for (uint64_t kernel = 0; kernel < part->launches; kernel++)
            launch(part, part->kernel_ns);
        part->gpu->end_capture(exec);
        graphs[part->index].kernel_ns = part->kernel_ns;
    }
    host_work(part->host_ns_per_launch * part->launches);
    part->gpu->launch_graph(*exec);
    part->totals->graph_launches++;
}

NAMED void log_loss(const struct gpu *gpu) {
    gpu->read_value();
}

NAMED void borrow_scratch(const struct gpu *gpu) {
    gpu->cycle_memory(false);
}

static bool is_due(const struct part *part, uint64_t every) {
    return every && part->totals->launches % every == 0;
}

static void submit(void *argument) {
    const struct part *part = argument;
    if (part->long_kernel_ns)
        launch(part, part->long_kernel_ns);
    if (options.graph) {
        replay(part);
        return;
    }
    for (uint64_t kernel = 0; kernel < part->launches; kernel++) {
        if (is_due(part, options.bunch))
            host_work(part->host_ns_per_launch * options.bunch);
        launch(part, part->kernel_ns);
        if (is_due(part, part->orders->sync_every))
            log_loss(part->gpu);
        if (is_due(part, part->orders->churn_every))
            borrow_scratch(part->gpu);
    }
}

static void wait_for_request(uint64_t timeout_ms) {
    int sockets[2];
    must(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets), "make a socket");
    must(poll(&(struct pollfd){.fd = sockets[0], .events = POLLIN}, 1, (int)timeout_ms), "poll");
    close(sockets[0]);
    close(sockets[1]);
}

static void wait_for_input(const struct orders *orders) {
    if (options.loader_us)
        loaders_take_batch(&orders->chores[BY_LOADER]);
    if (options.relays)
        relays_ask(&orders->chores[BY_PRODUCER]);
    do_chores(&orders->chores[BY_STEP]);
    if (orders->once.hoard)
        hoard_memory();
    uint64_t sleep_ns = orders->sleep_us * US + orders->once.sleep_ms * MS;
    if (sleep_ns)
        sleep_until(now() + sleep_ns);
    if (orders->once.poll_ms)
        wait_for_request(orders->once.poll_ms);
}

void run_step(const struct gpu *gpu, const struct orders *orders, struct totals *totals) {
    wait_for_input(orders);
    meet_rivals(gpu, orders);
    if (options.world && orders->once.reduce)
        ranks_reduce(orders->once.reduce);
    if (options.rounds)
        add_ideal_time(totals);

    struct part part = {.gpu = gpu,
                        .orders = orders,
                        .totals = totals,
                        .long_kernel_ns = orders->once.kernel_ms * MS};
    part.host_ns_per_launch = vary(orders->host_us * US, totals->steps) / options.launches;
    // A graph's kernels are fixed when it is captured.
    part.kernel_ns =
        options.graph ? orders->kernel_us * US : vary(orders->kernel_us * US, totals->steps);

    uint64_t parts = options.waits ? options.waits : 1;
    for (; part.index < parts; part.index++) {
        part.launches = launches_before(part.index + 1, parts) - launches_before(part.index, parts);
        if (options.launcher_thread)
            launcher_run(submit, &part);
        else
            submit(&part);
        part.long_kernel_ns = 0;
        if (options.waits) {
            if (options.world)
                ranks_reduce(1 << 18);
            gpu->wait();
            totals->waits++;
        }
    }
    totals->steps++;
}
