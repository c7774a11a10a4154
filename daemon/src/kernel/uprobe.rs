//! Loads the CUDA programs, and attaches them to places in one process.
//!
//! aya has `uprobe_multi` only in versions that need a newer Rust, and a program must be loaded
//! for that kind of link. So these are relocated with aya-obj and loaded here.

use std::collections::HashSet;
use std::ffi::{CStr, CString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use aya::maps::MapData;
use aya_obj::Object;
use aya_obj::generated::bpf_attach_type::BPF_TRACE_UPROBE_MULTI;
use aya_obj::generated::{bpf_cmd, bpf_insn};
use gpuwhy_config::Attach;
use gpuwhy_ebpf::call::{Cookie, Traits};
use gpuwhy_model::Pid;
use perf_event_open_sys::bindings::perf_event_attr;

use super::{Error, preflight, seccomp, sys};

/// A place to probe.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Site {
    /// In the library's file.
    pub offset: u64,
    pub cookie: Cookie,
    /// Whether the program runs when the function returns, and not here.
    pub uretprobe: bool,
}

impl Site {
    /// The cookie's depth for a uretprobe: on x86-64 the return address has left the stack by then.
    pub(crate) const UNWOUND: i8 = if cfg!(target_arch = "x86_64") { -1 } else { 0 };
}

/// Probes that are in place. Each link takes tens of milliseconds to close, so dropping them leaves
/// that to other threads.
#[derive(Default)]
pub(crate) struct Links(Vec<OwnedFd>);

impl Links {
    /// Returns once the probes are gone. Entries were attached last and go first.
    pub(crate) fn close(mut self) {
        while self.0.pop().is_some() {}
    }
}

impl Drop for Links {
    fn drop(&mut self) {
        if let (false, Ok(runtime)) = (self.0.is_empty(), tokio::runtime::Handle::try_current()) {
            let links = std::mem::take(&mut self.0);
            runtime.spawn_blocking(move || links.into_iter().rev().for_each(drop));
        }
    }
}

#[derive(Clone, Copy)]
enum Mechanism {
    Multi,
    Single { event_type: u32 },
}

pub(crate) struct Uprobes {
    program: OwnedFd,
    mechanism: Mechanism,
    safe_under_seccomp: bool,
}

impl Uprobes {
    pub(super) fn load<'a>(
        object: &[u8],
        loaded_map: impl Fn(&str) -> Option<&'a MapData>,
        attach: Attach,
    ) -> Result<Self, Error> {
        let event_type = preflight::uprobe_event_type()?;
        let object = relocate(object, &loaded_map)?;
        let mechanism = match attach {
            Attach::Auto | Attach::Multi if multi_links_are_sound() => Mechanism::Multi,
            Attach::Multi => return Err(Error::NoMultiLinks),
            Attach::Auto | Attach::Single => Mechanism::Single { event_type },
        };
        let next = loaded_map("NEXT")
            .ok_or(Error::Missing("NEXT"))?
            .fd()
            .as_fd();
        let stack_program = load_program(&object, "call_stack", mechanism)?;
        let update = bpf_cmd::BPF_MAP_UPDATE_ELEM;
        sys::map_element(
            update,
            next,
            &0_u32,
            Some(&mut stack_program.as_raw_fd()),
            0,
        )
        .map_err(|error| Error::bpf("join the CUDA programs", error))?;
        Ok(Self {
            program: load_program(&object, "cuda_call", mechanism)?,
            mechanism,
            safe_under_seccomp: seccomp::lets_return_probes_through(),
        })
    }

    /// Whether a whole set of functions costs one link. If not, each costs 80 ms to detach.
    pub(crate) fn are_multi(&self) -> bool {
        matches!(self.mechanism, Mechanism::Multi)
    }

    /// If not, a uretprobe could kill a process that has a seccomp filter.
    pub(crate) fn are_safe_under_seccomp(&self) -> bool {
        self.safe_under_seccomp
    }

    pub(crate) fn attach(&self, library: &File, sites: &[Site], pid: Pid) -> io::Result<Links> {
        // The descriptor stands for the very file that was read, deleted or in a container.
        let path = CString::new(format!("/proc/self/fd/{}", library.as_raw_fd()))?;
        let (program, mut links) = (self.program.as_fd(), Links::default());
        // The ways out go first, so that no call is seen to begin and never to end.
        let mut sites = sites.to_vec();
        sites.sort_by_key(|site| (!site.uretprobe, !site.cookie.traits.has(Traits::EXIT)));
        for sites in sites.chunk_by(|a, b| a.uretprobe == b.uretprobe) {
            let on_return = sites[0].uretprobe;
            let sites = sites
                .iter()
                .map(|site| (site.offset, bytemuck::cast(site.cookie)));
            match self.mechanism {
                Mechanism::Multi => links.0.push(sys::link_uprobe_multi(
                    program, &path, sites, pid.0, on_return,
                )?),
                Mechanism::Single { event_type } => {
                    for (offset, cookie) in sites {
                        let event = open_uprobe_event(event_type, &path, offset, pid, on_return)?;
                        links
                            .0
                            .push(sys::link_perf_event(program, event.as_fd(), cookie)?);
                    }
                }
            }
        }
        Ok(links)
    }
}

fn relocate<'a>(
    object: &[u8],
    loaded_map: impl Fn(&str) -> Option<&'a MapData>,
) -> Result<Object, Error> {
    let mut object =
        Object::parse(object).map_err(|error| Error::bpf("read the probe object", error))?;
    let maps = std::mem::take(&mut object.maps);
    let text: HashSet<_> = object
        .functions
        .keys()
        .map(|&(section, _)| section)
        .collect();
    let maps = maps.iter().filter_map(|(name, map)| {
        Some((
            name.as_str(),
            loaded_map(name)?.fd().as_fd().as_raw_fd(),
            map,
        ))
    });
    object
        .relocate_maps(maps, &text)
        .and_then(|()| object.relocate_calls(&text))
        .map_err(|error| Error::bpf("relocate the CUDA program", error))?;
    Ok(object)
}

fn load_program(
    object: &Object,
    name: &'static str,
    mechanism: Mechanism,
) -> Result<OwnedFd, Error> {
    let program = object.programs.get(name).ok_or(Error::Missing(name))?;
    let function = object
        .functions
        .get(&program.function_key())
        .ok_or(Error::Missing(name))?;
    let attach_type = matches!(mechanism, Mechanism::Multi).then_some(BPF_TRACE_UPROBE_MULTI);
    let load = |log: &mut [u8]| {
        sys::load_uprobe_program(
            name,
            &function.instructions,
            &program.license,
            attach_type,
            log,
        )
    };
    load(&mut []).map_err(|error| {
        // Kernels before 6.4 keep the start of a log that does not fit, and the reason is at its end.
        let mut log = vec![0; 64 << 20];
        let _ = load(&mut log);
        let length = log.iter().position(|&it| it == 0).unwrap_or(log.len());
        let end = &log[length.saturating_sub(1 << 16)..length];
        Error::unloadable(name, error, &String::from_utf8_lossy(end))
    })
}

/// At first the links' pid filter missed all threads but one. The change that mended it also made
/// a negative pid invalid, which tells the two apart without attaching anything.
fn multi_links_are_sound() -> bool {
    const CLEAR_RESULT: u8 = 0xb7;
    const EXIT: u8 = 0x95;
    let nothing = [CLEAR_RESULT, EXIT].map(|code| bpf_insn {
        code,
        _bitfield_align_1: [],
        _bitfield_1: bpf_insn::new_bitfield_1(0, 0),
        off: 0,
        imm: 0,
    });
    let attach_type = Some(BPF_TRACE_UPROBE_MULTI);
    let Ok(program) = sys::load_uprobe_program("nothing", &nothing, c"GPL", attach_type, &mut [])
    else {
        return false;
    };
    let program = program.as_fd();
    let refusal = |pid| {
        sys::link_uprobe_multi(program, c"/", [(0, 0)].into_iter(), pid, false)
            .err()?
            .raw_os_error()
    };
    // A kernel that has the links at all gets as far as finding that `/` is no regular file.
    refusal(0) == Some(libc::EBADF) && refusal(u32::MAX) == Some(libc::EINVAL)
}

fn open_uprobe_event(
    event_type: u32,
    path: &CStr,
    offset: u64,
    pid: Pid,
    on_return: bool,
) -> io::Result<OwnedFd> {
    let mut attr = perf_event_attr {
        type_: event_type,
        config: on_return.into(),
        ..Default::default()
    };
    attr.__bindgen_anon_4.probe_offset = offset;
    sys::perf_event_open(attr, Some(path), pid.0 as i32, -1)
}
