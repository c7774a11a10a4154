//! What `/proc` says about one process. Names and paths there are any bytes that a job chose.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use gpuwhy_model::{Comm, Pid, Process, Tid};

/// The kernel's `USER_HZ` is 100 on every architecture that gpuwhy runs on.
pub(crate) const NANOS_PER_TICK: u64 = 10_000_000;

fn numbered_entries(folder: impl AsRef<Path>) -> impl Iterator<Item = u32> {
    fs::read_dir(folder)
        .into_iter()
        .flatten()
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}

pub(crate) fn pids() -> impl Iterator<Item = Pid> {
    numbered_entries("/proc").map(Pid)
}

pub(crate) fn tids(pid: Pid) -> impl Iterator<Item = Tid> {
    numbered_entries(format!("/proc/{pid}/task")).map(Tid)
}

fn status(pid: Pid, tid: Tid, field: &str) -> Option<Vec<u32>> {
    status_numbers(format!("/proc/{pid}/task/{tid}/status"), field)
}

/// The numbers in a line of a `status` file.
pub(crate) fn status_numbers(file: impl AsRef<Path>, field: &str) -> Option<Vec<u32>> {
    let status = fs::read(file).ok()?;
    let status = String::from_utf8_lossy(&status);
    let numbers = status.lines().find_map(|line| line.strip_prefix(field))?;
    numbers
        .split_whitespace()
        .map(|it| it.parse().ok())
        .collect()
}

/// The real, the effective and the saved one.
pub(crate) fn uids(pid: Pid) -> Option<[u32; 3]> {
    status(pid, Tid(pid.0), "Uid:")?.first_chunk().copied()
}

pub(crate) fn is_in_pid_namespace(pid: Pid) -> bool {
    status(pid, Tid(pid.0), "NSpid:").is_some_and(|it| it.len() > 1)
}

/// The thread that the process itself knows by this number, which differs in a pid namespace.
pub(crate) fn thread_known_as(pid: Pid, inner: u32) -> Option<Tid> {
    const MOST_LOOKS: usize = 256;
    let known_as = |tid: Tid| status(pid, tid, "NSpid:")?.pop();
    let is_nested = known_as(Tid(pid.0)) != Some(pid.0);
    let others = is_nested
        .then(|| tids(pid).take(MOST_LOOKS))
        .into_iter()
        .flatten();
    std::iter::once(Tid(inner))
        .chain(others)
        .find(|&tid| known_as(tid) == Some(inner))
}

/// The children of every process. Not every kernel has the `children` files, so this reads them all.
pub(crate) fn children() -> HashMap<Pid, Vec<Pid>> {
    let mut children: HashMap<_, Vec<_>> = HashMap::new();
    for pid in pids() {
        if let Some(stat) = Stat::of_process(pid) {
            children.entry(stat.parent).or_default().push(pid);
        }
    }
    children
}

pub(crate) fn comm(pid: Pid) -> Option<Comm> {
    let bytes = fs::read(format!("/proc/{pid}/comm")).ok()?;
    Some(Comm::from_bytes(
        bytes.strip_suffix(b"\n").unwrap_or(&bytes),
    ))
}

/// One variable of the environment that the process started with.
pub(crate) fn variable(pid: Pid, name: &str) -> Option<String> {
    let all = fs::read(format!("/proc/{pid}/environ")).ok()?;
    let value = |entry: &[u8]| {
        let value = entry.strip_prefix(name.as_bytes())?.strip_prefix(b"=")?;
        Some(String::from_utf8_lossy(value).into_owned())
    };
    all.split(|&byte| byte == 0).find_map(value)
}

/// Whether it is sure that the process has ended. A file can also be unreadable for lack of memory or descriptors.
pub(crate) fn has_ended(pid: Pid) -> bool {
    Stat::of_thread(pid, Tid(pid.0)).map_or_else(
        || !Path::new(&format!("/proc/{pid}")).exists(),
        |stat| stat.is_all_that_is_left(),
    )
}

/// The number and first argument of the system call that a thread sleeps in.
pub(crate) fn system_call(pid: Pid, tid: Tid) -> Option<(i32, u64)> {
    let text = fs::read_to_string(format!("/proc/{pid}/task/{tid}/syscall")).ok()?;
    let mut fields = text.split_whitespace();
    Some((
        fields.next()?.parse().ok()?,
        u64::from_str_radix(fields.next()?.strip_prefix("0x")?, 16).ok()?,
    ))
}

/// The `stat` file of a thread.
#[derive(Debug, PartialEq)]
pub(crate) struct Stat {
    pub comm: Vec<u8>,
    pub state: char,
    pub parent: Pid,
    pub is_kernel_thread: bool,
    /// Whether it has been forked and has made no exec since.
    pub is_bare_fork: bool,
    pub is_exiting: bool,
    pub minor_faults: u64,
    pub major_faults: u64,
    pub threads: u64,
    pub start_ticks: u64,
    pub cpu: u32,
}

impl Stat {
    /// That of the main thread. `None` if the process has ended, even if it is not yet reaped.
    pub(crate) fn of_process(pid: Pid) -> Option<Self> {
        Self::of_thread(pid, Tid(pid.0)).filter(|stat| !stat.is_all_that_is_left())
    }

    /// A main thread that has ended stays listed for as long as any other runs.
    fn is_all_that_is_left(&self) -> bool {
        self.has_ended() && self.threads <= 1
    }

    pub(crate) fn of_thread(pid: Pid, tid: Tid) -> Option<Self> {
        Self::parse(&fs::read(format!("/proc/{pid}/task/{tid}/stat")).ok()?)
    }

    pub(crate) fn has_ended(&self) -> bool {
        matches!(self.state, 'Z' | 'X')
    }

    pub(crate) fn process(&self, pid: Pid) -> Process {
        Process {
            pid,
            comm: Comm::from_bytes(&self.comm),
            start_ticks: self.start_ticks,
            identity: Default::default(),
        }
    }

    fn parse(bytes: &[u8]) -> Option<Self> {
        const PF_EXITING: u64 = 0x4;
        const PF_FORKNOEXEC: u64 = 0x40;
        const PF_KTHREAD: u64 = 0x0020_0000;
        let open = bytes.iter().position(|&byte| byte == b'(')?;
        let close = bytes.iter().rposition(|&byte| byte == b')')?;
        let fields: Vec<_> = str::from_utf8(&bytes[close + 1..])
            .ok()?
            .split_whitespace()
            .collect();
        // Numbered as in proc_pid_stat(5).
        let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
        Some(Self {
            comm: bytes.get(open + 1..close)?.to_vec(),
            state: fields.first()?.chars().next()?,
            parent: Pid(field(4)? as u32),
            is_kernel_thread: field(9)? & PF_KTHREAD != 0,
            is_bare_fork: field(9)? & PF_FORKNOEXEC != 0,
            is_exiting: field(9)? & PF_EXITING != 0,
            minor_faults: field(10)?,
            major_faults: field(12)?,
            threads: field(20)?,
            start_ticks: field(22)?,
            cpu: field(39)? as u32,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct FileId {
    pub major: u32,
    pub minor: u32,
    pub inode: u64,
}

/// An executable mapping of a file.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Mapping {
    pub range: Range<u64>,
    /// Where in the file it begins.
    pub offset: u64,
    pub file: FileId,
    /// For people and as a hint: it may be in another mount namespace, or deleted.
    pub path: PathBuf,
}

impl Mapping {
    pub(crate) fn all(pid: Pid) -> io::Result<Vec<Self>> {
        let lines = BufReader::new(File::open(format!("/proc/{pid}/maps"))?).split(b'\n');
        lines
            .filter_map(|line| line.map(|line| Self::parse(&line)).transpose())
            .collect()
    }

    /// Whether this is what has become of a mapping that was seen earlier. The loader splits its first
    /// mapping of a library, and on an overlay some kernels tell perf of another device than `/proc`.
    pub(crate) fn continues(&self, earlier: &Self) -> bool {
        self.file == earlier.file
            || self.path == earlier.path && earlier.range.contains(&self.range.start)
    }

    fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut text = || str::from_utf8(fields.next()?).ok();
        let (range, access, offset, device, inode) = (text()?, text()?, text()?, text()?, text()?);
        let inode = inode
            .parse()
            .ok()
            .filter(|&inode| inode != 0 && access.contains('x'))?;
        let hex = |digits| u64::from_str_radix(digits, 16).ok();
        let ((start, end), (major, minor)) = (range.split_once('-')?, device.split_once(':')?);
        Some(Self {
            range: hex(start)?..hex(end)?,
            offset: hex(offset)?,
            file: FileId {
                major: hex(major)? as u32,
                minor: hex(minor)? as u32,
                inode,
            },
            path: OsStr::from_bytes(fields.next()?.trim_ascii_start()).into(),
        })
    }
}

/// Where the kernel's own small library lies in a process.
pub(crate) fn vdso(pid: Pid) -> Option<Range<u64>> {
    let maps = fs::read(format!("/proc/{pid}/maps")).ok()?;
    let fields = |line| {
        let fields: Vec<_> = str::from_utf8(line).ok()?.split_whitespace().collect();
        let [range, _, _, _, "0", "[vdso]"] = fields[..] else {
            return None;
        };
        let (start, end) = range.split_once('-')?;
        Some(u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?)
    };
    maps.rsplit(|&byte| byte == b'\n').find_map(fields)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_may_hold_parentheses_spaces_and_bytes_that_are_not_text() {
        let rest = " S 7 1 1 0 -1 4194560 11 0 12 0 0 0 0 0 20 0 3 0 456 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 17 1 0\n";
        let stat = Stat::parse(&[b"42 (a) R 1\n\xff)", rest.as_bytes()].concat()).unwrap();
        assert_eq!(
            (&*stat.comm, stat.state, stat.parent),
            (&b"a) R 1\n\xff"[..], 'S', Pid(7))
        );
        assert_eq!(
            (
                stat.minor_faults,
                stat.major_faults,
                stat.threads,
                stat.start_ticks,
                stat.cpu
            ),
            (11, 12, 3, 456, 1)
        );
    }

    #[test]
    fn only_executable_mappings_of_files_are_listed() {
        let mapping =
            Mapping::parse(b"7f00-7f80 r-xp 00001000 fe:1a 99      /a b/\xff.so (deleted)")
                .unwrap();
        assert_eq!(
            (mapping.range, mapping.file),
            (
                0x7f00..0x7f80,
                FileId {
                    major: 0xfe,
                    minor: 0x1a,
                    inode: 99
                }
            )
        );
        assert_eq!(
            mapping.path.as_os_str().as_bytes(),
            b"/a b/\xff.so (deleted)"
        );
        assert_eq!(
            Mapping::parse(b"7f00-7f80 r--p 00001000 fe:1a 99      /a.so"),
            None
        );
        assert_eq!(
            Mapping::parse(b"7f00-7f80 r-xp 00000000 00:00 0       [vdso]"),
            None
        );
    }

    #[test]
    fn this_process_finds_its_own_executable() {
        let own = std::env::current_exe().unwrap();
        assert!(
            Mapping::all(Pid(std::process::id()))
                .unwrap()
                .iter()
                .any(|mapping| mapping.path == own)
        );
    }
}
