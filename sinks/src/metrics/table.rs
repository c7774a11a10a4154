//! Every metric. Names follow OpenTelemetry's semantic conventions where those have one.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Instrument {
    Gauge,
    /// A cumulative, monotonic sum.
    Counter,
    /// A cumulative sum that may fall.
    UpDown,
    /// Cumulative, with the bounds [`BOUNDS`](super::BOUNDS).
    Histogram,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Metric {
    pub(crate) name: &'static str,
    pub(crate) instrument: Instrument,
    /// In UCUM.
    pub(crate) unit: &'static str,
    /// Besides those of the process, cgroup or GPU that it is about.
    pub(crate) attributes: &'static [&'static str],
    pub(crate) description: &'static str,
}

pub(super) const PROCESS_PID: &str = "process.pid";
pub(super) const PROCESS_NAME: &str = "process.executable.name";
/// Not `job`, which Prometheus sets to the name of the scrape.
pub(super) const JOB: &str = "gpuwhy.job";
pub(super) const RANK: &str = "gpuwhy.rank";
pub(super) const USER: &str = "process.real_user.name";
pub(super) const CONTAINER: &str = "container.name";
pub(super) const POD: &str = "k8s.pod.name";
pub(super) const NAMESPACE: &str = "k8s.namespace.name";
pub(super) const CGROUP: &str = "cgroup.path";
/// The UUID, which is also what dcgm-exporter goes by.
pub(crate) const GPU: &str = "hw.id";
pub(crate) const CUDA_API: &str = "gpu.cuda.api";
pub(crate) const MEMORY_KIND: &str = "gpu.cuda.memory.kind";
const DEVICE: &str = "gpu.cuda.device";

const CALL: &[&str] = &[CUDA_API, "gpu.cuda.function"];
const HELD: &[&str] = &[CUDA_API, MEMORY_KIND, DEVICE];
const RELEASED: &[&str] = &[CUDA_API, MEMORY_KIND, DEVICE, "gpu.cuda.memory.release"];
const STALL: &[&str] = &["pressure.resource", "pressure.scope"];
const VERDICT: &[&str] = &["gpuwhy.symptom", "gpuwhy.cause"];
const COMPONENT: &[&str] = &["gpuwhy.component"];

macro_rules! metrics {
    ($($id:ident: $name:literal, $instrument:ident, $unit:literal, $attributes:expr, $description:literal;)+) => {
        $(pub(crate) static $id: Metric = Metric {
            name: $name,
            instrument: Instrument::$instrument,
            unit: $unit,
            attributes: $attributes,
            description: $description,
        };)+

        #[cfg(test)]
        pub(crate) static ALL: &[&Metric] = &[$(&$id),+];
    };
}

metrics! {
    CUDA_CALLS: "gpu.cuda.calls", Counter, "{call}", CALL, "CUDA calls that returned, as observed.";
    CUDA_ESTIMATED: "gpu.cuda.calls.estimated", Counter, "{call}", CALL, "CUDA calls, with an estimate of those made while the function was not probed.";
    CUDA_ERRORS: "gpu.cuda.errors", Counter, "{call}", CALL, "CUDA calls that failed, as observed.";
    CUDA_DURATION: "gpu.cuda.call.duration", Histogram, "s", CALL, "How long CUDA calls took on the host.";
    CUDA_COVERAGE: "gpu.cuda.probe.coverage", Gauge, "1", CALL, "The share of the last interval with calls in which the function was probed.";
    CUDA_ALLOCATED: "gpu.cuda.memory.allocated", Counter, "By", CALL, "Memory that CUDA calls allocated, mapped or registered, where they state a size.";
    CUDA_ALLOCATIONS: "gpu.cuda.memory.allocations", Counter, "{call}", CALL, "Successful CUDA calls that allocate, map or register memory.";
    CUDA_FREES: "gpu.cuda.memory.frees", Counter, "{call}", CALL, "Successful CUDA calls that free, unmap or unregister memory.";

    MEMORY_LIVE: "gpu.cuda.memory.live", UpDown, "By", HELD, "Memory that a process has allocated and not freed.";
    MEMORY_ACQUIRED: "gpu.cuda.memory.acquired", Counter, "By", HELD, "Memory that a process has allocated, with each block counted once.";
    MEMORY_RELEASED: "gpu.cuda.memory.released", Counter, "By", RELEASED, "Memory that a process has freed, or that went with its context or its exit.";
    BLOCKS_ACQUIRED: "gpu.cuda.memory.blocks.acquired", Counter, "{block}", HELD, "Blocks that a process has allocated.";
    BLOCKS_RELEASED: "gpu.cuda.memory.blocks.released", Counter, "{block}", RELEASED, "Blocks that a process has freed, or that went with their context or its exit.";
    MEMORY_PARTIAL: "gpu.cuda.memory.partial", Gauge, "{state}", HELD, "1 if some allocations or frees are missing from these totals, else 0.";
    CUDA_DEVICE: "gpu.cuda.device.info", Gauge, "{device}", &[DEVICE, GPU], "Always 1. It gives the UUID of the GPU that a process knows by this number.";

    GPU_UP: "hw.gpu.up", Gauge, "{state}", &["hw.gpu.index", "hw.model"], "0 if a GPU has fallen off the bus or needs a reset, else 1.";
    GPU_UTILIZATION: "hw.gpu.utilization", Gauge, "1", &[], "The share of the time in which a kernel ran.";
    GPU_MEMORY_BUSY: "hw.gpu.memory.busy", Gauge, "1", &[], "The share of the time in which a GPU's memory was read or written.";
    GPU_MEMORY_LIMIT: "hw.gpu.memory.limit", UpDown, "By", &[], "A GPU's memory.";
    GPU_MEMORY_USAGE: "hw.gpu.memory.usage", UpDown, "By", &[], "A GPU's memory that is in use.";
    GPU_MEMORY_UTILIZATION: "hw.gpu.memory.utilization", Gauge, "1", &[], "The share of a GPU's memory that is in use.";
    GPU_PCIE: "hw.gpu.pcie.throughput", Gauge, "By/s", &["network.io.direction"], "What a GPU transmits and receives over PCIe.";
    GPU_PCIE_GENERATION: "hw.gpu.pcie.generation", Gauge, "{generation}", &[], "The PCIe generation that the link runs at.";
    GPU_PCIE_WIDTH: "hw.gpu.pcie.width", Gauge, "{lane}", &[], "The PCIe lanes in use.";
    GPU_PCIE_REPLAYS: "hw.gpu.pcie.replays", Counter, "{replay}", &[], "PCIe packets that had to be sent again.";
    GPU_POWER: "hw.gpu.power", Gauge, "W", &[], "The power that a GPU draws.";
    GPU_POWER_LIMIT: "hw.gpu.power.limit", Gauge, "W", &[], "The power limit that is enforced.";
    GPU_TEMPERATURE: "hw.gpu.temperature", Gauge, "Cel", &[], "The temperature of a GPU's die.";
    GPU_CLOCK: "hw.gpu.clock", Gauge, "Hz", &["hw.gpu.clock.domain"], "The frequency of the `sm` or `memory` clock.";
    GPU_CLOCK_LIMIT: "hw.gpu.clock.limit", Gauge, "Hz", &["hw.gpu.clock.domain"], "The highest frequency of the `sm` clock.";
    GPU_THROTTLED: "hw.gpu.throttled", Gauge, "{state}", &["hw.gpu.throttle.reason"], "1 if this reason holds a GPU's clocks down, else 0.";
    GPU_ECC_ERRORS: "hw.gpu.ecc.errors", Counter, "{error}", &["error.type"], "Memory errors since the driver was loaded, `corrected` or `uncorrected`.";
    GPU_XIDS: "hw.gpu.xid.errors", Counter, "{error}", &["hw.gpu.xid"], "Xid errors, by the numbers that have occurred.";
    PROCESS_GPU_MEMORY: "process.gpu.memory.usage", UpDown, "By", &[GPU], "A process's memory on a GPU as the driver counts it, with its contexts.";
    PROCESS_GPU_UTILIZATION: "process.gpu.utilization", Gauge, "1", &[GPU], "The share of the time in which a process's kernels ran on a GPU.";

    THREAD_TIME: "process.thread.time", Counter, "s", &["thread.state"], "The time of a process's threads, by state.";
    PROCESS_FAULTS: "process.paging.faults", Counter, "{fault}", &["system.paging.fault.type"], "A process's page faults.";

    INCIDENTS: "gpuwhy.incidents", Counter, "{incident}", VERDICT, "Incidents that have closed, by their final verdict.";
    INCIDENTS_OPEN: "gpuwhy.incidents.open", UpDown, "{incident}", VERDICT, "Incidents that are open, by their latest verdict.";
    TIME_LOST: "gpuwhy.incidents.lost_time", Counter, "s", VERDICT, "The time that jobs lost in incidents that have closed.";

    CPU_UTILIZATION: "system.cpu.utilization", Gauge, "1", &["cpu.mode"], "The share of all CPUs' time in the last interval, by mode.";
    LOAD_1: "system.cpu.load_average.1m", Gauge, "{thread}", &[], "The load average over 1 minute.";
    LOAD_5: "system.cpu.load_average.5m", Gauge, "{thread}", &[], "The load average over 5 minutes.";
    LOAD_15: "system.cpu.load_average.15m", Gauge, "{thread}", &[], "The load average over 15 minutes.";
    MEMORY_LIMIT: "system.memory.limit", UpDown, "By", &[], "The host's memory.";
    MEMORY_USAGE: "system.memory.usage", UpDown, "By", &["system.memory.state"], "The host's memory, by state.";
    MEMORY_UTILIZATION: "system.memory.utilization", Gauge, "1", &["system.memory.state"], "The share of the host's memory, by state.";
    MEMORY_AVAILABLE: "system.memory.linux.available", UpDown, "By", &[], "Memory that could be used without swapping.";
    PAGES_ALLOCATED: "system.memory.page_allocations", Counter, "{page}", &[], "Pages allocated since boot.";
    RECLAIM_STALLS: "system.memory.reclaim_stalls", Counter, "{stall}", &[], "Allocations that had to reclaim memory, since boot.";
    COMPACTION_STALLS: "system.memory.compaction_stalls", Counter, "{stall}", &[], "Allocations that had to compact memory, since boot.";
    OOM_KILLS: "system.memory.oom_kills", Counter, "{process}", &[], "Processes that the OOM killer ended, since boot.";
    PAGING_USAGE: "system.paging.usage", UpDown, "By", &["system.paging.state"], "Swap space, by state.";
    PAGING_FAULTS: "system.paging.faults", Counter, "{fault}", &["system.paging.fault.type"], "Page faults since boot.";
    PAGING_OPERATIONS: "system.paging.operations", Counter, "{operation}", &["system.paging.direction"], "Pages swapped since boot.";
    PRESSURE: "system.pressure.stall", Gauge, "1", STALL, "The share of the last 10 s in which some or all tasks were stalled.";
    PRESSURE_TIME: "system.pressure.stall.time", Counter, "s", STALL, "The time in which some or all tasks were stalled, since boot.";

    CGROUP_CPU_TIME: "cgroup.cpu.time", Counter, "s", &[], "The CPU time that a cgroup has used.";
    CGROUP_CPU_LIMIT: "cgroup.cpu.limit", Gauge, "{cpu}", &[], "A cgroup's CPU quota, in CPUs.";
    CGROUP_PERIODS: "cgroup.cpu.periods", Counter, "{period}", &[], "Periods of a cgroup's quota in which it ran.";
    CGROUP_THROTTLED_PERIODS: "cgroup.cpu.throttled.periods", Counter, "{period}", &[], "Periods in which a cgroup used up its quota.";
    CGROUP_THROTTLED_TIME: "cgroup.cpu.throttled.time", Counter, "s", &[], "The time for which a cgroup was throttled.";
    CGROUP_MEMORY: "cgroup.memory.usage", UpDown, "By", &[], "The memory charged to a cgroup.";
    CGROUP_MEMORY_LIMIT: "cgroup.memory.limit", UpDown, "By", &[], "A cgroup's memory limit.";
    CGROUP_OOM_KILLS: "cgroup.memory.oom_kills", Counter, "{process}", &[], "A cgroup's processes that the OOM killer ended.";
    CGROUP_PRESSURE: "cgroup.pressure.stall", Gauge, "1", STALL, "The share of the last 10 s in which some or all of a cgroup's tasks were stalled.";
    CGROUP_PRESSURE_TIME: "cgroup.pressure.stall.time", Counter, "s", STALL, "The time in which some or all of a cgroup's tasks were stalled.";

    EVENTS_IN: "gpuwhy.component.events.in", Counter, "{event}", COMPONENT, "Events offered to a component.";
    EVENTS_OUT: "gpuwhy.component.events.out", Counter, "{event}", COMPONENT, "Events that a component sent on, wrote or delivered.";
    EVENTS_DROPPED: "gpuwhy.component.events.dropped", Counter, "{event}", COMPONENT, "Events that a component lost, for any reason.";
    LOSSES: "gpuwhy.component.losses", Counter, "{event}", &["gpuwhy.component", "gpuwhy.reason"], "Events that a component lost, by the reasons that have occurred.";
    RETRIES: "gpuwhy.component.retries", Counter, "{request}", COMPONENT, "Requests that a sink had to send again.";
    BUFFER_EVENTS: "gpuwhy.component.buffer.events", UpDown, "{event}", COMPONENT, "Events that wait in a component's queue and buffer.";
    BUFFER_SIZE: "gpuwhy.component.buffer.size", UpDown, "By", COMPONENT, "The size of what waits in a component's queue and buffer.";
    LAG: "gpuwhy.component.lag", Gauge, "s", COMPONENT, "The age of the oldest event that a component is working on.";

    SERIES: "gpuwhy.metrics.series", UpDown, "{series}", &[], "The series that this sink holds, as counted against its limit.";
    SERIES_REFUSED: "gpuwhy.metrics.refused", Counter, "{update}", &[], "Updates that this sink left out, since their series would exceed its limit.";
}
