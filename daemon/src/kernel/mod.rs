//! The kernel boundary: loading the programs, and the maps and links that come with them.

mod btf;
mod calibrate;
mod cpu_timer;
mod error;
mod mmap_feed;
pub(crate) mod preflight;
mod roster;
mod seccomp;
mod sys;
mod table;
mod uprobe;

use std::os::fd::{AsFd, OwnedFd};

use aya::maps::{Map, MapData, RingBuf};
use aya::programs::{BtfTracePoint, PerfEvent};
use aya::{Btf, Ebpf, EbpfLoader};
use bytemuck::Pod;
use gpuwhy_config::Attach;
use gpuwhy_ebpf::layout::Settings;
use rustix::event::{PollFd, PollFlags, poll};

pub(crate) use self::calibrate::{Costs, Gauge};
pub(crate) use self::cpu_timer::{CpuTimer, RunningTimer};
pub(crate) use self::error::Error;
pub(crate) use self::mmap_feed::{MmapFeed, Notice};
pub(crate) use self::roster::Roster;
pub(crate) use self::table::Table;
pub(crate) use self::uprobe::{Links, Site, Uprobes};

#[cfg(target_arch = "x86_64")]
static OBJECT: &[u8] = aya::include_bytes_aligned!("../../../daemon-ebpf/objects/x86_64.o");
#[cfg(target_arch = "aarch64")]
static OBJECT: &[u8] = aya::include_bytes_aligned!("../../../daemon-ebpf/objects/aarch64.o");

/// The loaded maps and programs. Nothing is pinned, so all of it goes with the process.
pub(crate) struct Kernel {
    ebpf: Ebpf,
}

/// Tracepoints to attach. Each has a program of the same name.
#[derive(Default)]
pub(crate) struct Hooks {
    pub required: Vec<&'static str>,
    /// Left out if the kernel was built without them.
    pub optional: Vec<&'static str>,
}

impl Kernel {
    pub(crate) fn load(settings: Settings, hooks: &Hooks) -> Result<Self, Error> {
        preflight::check()?;
        let raw_btf = btf::read()?;
        let layout = btf::layout(&raw_btf)?;
        sys::release_free_memory();
        let btf = Btf::parse(&raw_btf, aya::Endianness::default())
            .map_err(|error| Error::Btf(error.to_string()))?;
        let cpus = aya::util::nr_cpus().map_err(|(path, source)| Error::Read { path, source })?;
        let mut ebpf = EbpfLoader::new()
            .btf(None)
            .override_global("LAYOUT", bytemuck::bytes_of(&layout), true)
            .override_global("SETTINGS", bytemuck::bytes_of(&settings), true)
            .map_max_entries("CPUS", cpus as u32)
            .load(OBJECT)
            .map_err(|error| Error::bpf("create the eBPF maps", error))?;

        let exists = |name: &&&str| {
            btf.id_by_type_name_kind(&format!("btf_trace_{name}"), aya_obj::btf::BtfKind::Typedef)
                .inspect_err(|_| {
                    tracing::warn!(
                        "this kernel has no tracepoint {name}, so what it reports goes unseen"
                    )
                })
                .is_ok()
        };
        for &name in hooks
            .required
            .iter()
            .chain(hooks.optional.iter().filter(exists))
        {
            let failed = |error| Error::bpf(format!("hook the tracepoint {name}"), error);
            let program: &mut BtfTracePoint = ebpf
                .program_mut(name)
                .ok_or(Error::Missing(name))?
                .try_into()
                .map_err(failed)?;
            program
                .load(name, &btf)
                .map_err(|error| Error::program(name, error))?;
            program.attach().map_err(failed)?;
        }
        drop((btf, raw_btf));
        sys::release_free_memory();
        Ok(Self { ebpf })
    }

    /// Loads the CUDA program. Call it before taking the rings, which it writes to.
    pub(crate) fn uprobes(&self, attach: Attach) -> Result<Uprobes, Error> {
        Uprobes::load(
            OBJECT,
            |name| self.ebpf.map(name).and_then(map_data),
            attach,
        )
    }

    pub(crate) fn cpu_timer(&mut self) -> Result<CpuTimer, Error> {
        const NAME: &str = "cpu_sample";
        let failed = |error| Error::program(NAME, error);
        let program: &mut PerfEvent = self
            .ebpf
            .program_mut(NAME)
            .ok_or(Error::Missing(NAME))?
            .try_into()
            .map_err(failed)?;
        program.load().map_err(failed)?;
        let fd = program.fd().map_err(failed)?.as_fd().try_clone_to_owned();
        fd.map(CpuTimer::new)
            .map_err(|error| Error::bpf("keep the sampling program", error))
    }

    pub(crate) fn table<K: Pod, V: Pod>(&self, name: &'static str) -> Result<Table<K, V>, Error> {
        let data = self
            .ebpf
            .map(name)
            .and_then(map_data)
            .ok_or(Error::Missing(name))?;
        let failed = |error| Error::bpf(format!("open the map {name}"), error);
        let info = data
            .info()
            .map_err(|error| failed(std::io::Error::other(error)))?;
        if (info.key_size() as usize, info.value_size() as usize)
            != (size_of::<K>(), size_of::<V>())
        {
            return Err(Error::Missing(name));
        }
        Ok(Table::new(
            name,
            data.fd().as_fd().try_clone_to_owned().map_err(failed)?,
        ))
    }

    pub(crate) fn take_ring(&mut self, name: &'static str) -> Result<Ring, Error> {
        let map = self.ebpf.take_map(name).ok_or(Error::Missing(name))?;
        map.try_into()
            .map(Ring)
            .map_err(|error| Error::bpf(format!("map the ring {name}"), error))
    }
}

fn map_data(map: &Map) -> Option<&MapData> {
    match map {
        Map::Array(data)
        | Map::HashMap(data)
        | Map::LruHashMap(data)
        | Map::ProgramArray(data)
        | Map::RingBuf(data) => Some(data),
        _ => None,
    }
}

pub(crate) struct Ring(RingBuf<MapData>);

pub(crate) struct Bell(OwnedFd);

impl Bell {
    /// Returns at once if its ring has entries, and otherwise waits for one that asks for a wakeup.
    pub(crate) fn wait(&self) {
        // If a signal ends it early, the caller finds nothing and comes back.
        let _ = poll(&mut [PollFd::new(&self.0, PollFlags::IN)], None);
    }
}

impl Ring {
    pub(crate) fn with_bell(self) -> Result<(Self, Bell), Error> {
        let bell = self.0.as_fd().try_clone_to_owned().map(Bell);
        Ok((
            self,
            bell.map_err(|error| Error::bpf("listen to a ring", error))?,
        ))
    }

    /// Takes what is in the ring. The limit ends the loop when a job refills it as fast as it is read.
    pub(crate) fn drain<T: Pod>(&mut self) -> Vec<T> {
        let mut entries = Vec::new();
        self.each(|bytes| entries.extend(bytemuck::try_pod_read_unaligned::<T>(bytes)));
        entries
    }

    /// The same for a ring whose entries are of several types, which their sizes tell apart.
    pub(crate) fn each(&mut self, mut take: impl FnMut(&[u8])) {
        const MOST: usize = 1 << 16;
        for _ in 0..MOST {
            let Some(bytes) = self.0.next() else { return };
            take(&bytes);
        }
    }
}
