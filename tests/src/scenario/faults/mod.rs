//! The planted faults.

mod cpu;
mod device;
mod endings;
mod ranks;
mod waits;
mod work;

use super::Scenario;

/// Hangs and starved jobs take a minute and half a minute to tell by default.
pub const SOONER: &str = "hang_after = '3s'\nstarved_after = '6s'";

macro_rules! scenarios {
    ($($module:ident::$play:ident),* $(,)?) => {
        [$(Scenario { name: stringify!($play), play: $module::$play }),*]
    };
}

pub static FAULTS: [Scenario; 44] = scenarios![
    cpu::hog,
    cpu::hog_on_loader,
    cpu::hog_in_spikes,
    cpu::pinned_loaders,
    cpu::oversubscribed,
    cpu::quota,
    cpu::spinners_under_quota,
    work::slow_function,
    work::garbage_collector,
    work::small_kernels,
    work::compiler_child,
    work::graph_recapture,
    work::two_faults,
    waits::slow_loader,
    waits::slow_torch_loader,
    waits::loader_slow_from_the_start,
    waits::relays,
    waits::held_lock,
    waits::gil,
    waits::disk_reads,
    waits::mapped_file,
    waits::loader_on_disk,
    waits::slow_server,
    waits::sleep,
    waits::memory_limit,
    device::slower_kernels,
    device::throttled_gpu,
    device::sync_in_loop,
    device::sync_from_the_start,
    device::allocator_churn,
    device::out_of_memory,
    device::orphans_hold_memory,
    endings::endless_kernel,
    endings::pinned_free,
    endings::deadlock,
    endings::oom_kill,
    endings::peer_of_oom_kill,
    endings::loader_bus_error,
    ranks::hog_on_rank,
    ranks::rank_with_slow_loader,
    ranks::rank_slow_from_the_start,
    ranks::rank_collects_garbage,
    ranks::rank_oom_killed,
    ranks::extra_all_reduce,
];
