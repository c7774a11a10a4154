//! Tells CUDA libraries from other files, and opens the file behind a mapping.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use gpuwhy_model::{Api, Pid};

use super::Elf;
use crate::procfs::Mapping;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Sort {
    Cuda(Api),
    Nccl,
}

/// Python wheels put a hash in the name: `libcudart-9335f6a2.so.12`.
fn named(name: &[u8]) -> Option<Sort> {
    let name = name.strip_prefix(b"memfd:").unwrap_or(name);
    match name.split(|byte| b".- ".contains(byte)).next()? {
        b"libcuda" => Some(Sort::Cuda(Api::Driver)),
        b"libcudart" => Some(Sort::Cuda(Api::Runtime)),
        // Its plugins have names such as `libnccl-net.so`. A copy with a hash is known by its `SONAME`.
        b"libnccl" if name.starts_with(b"libnccl.") => Some(Sort::Nccl),
        _ => None,
    }
}

pub(super) fn by_name(path: &Path) -> Option<Sort> {
    named(path.file_name()?.as_bytes())
}

/// A copy under another name still says what it is. Libraries that merely define functions of the
/// same names, such as lazy-loading stubs, do not.
pub(super) fn by_soname(file: &File) -> Option<Sort> {
    named(&Elf::parse(file).ok()?.soname()?)
}

/// Opens the very file that the process has mapped, whatever its path leads to by now.
pub(crate) fn open(pid: Pid, mapping: &Mapping) -> io::Result<File> {
    let by_address = |mapping: &Mapping| {
        open_checked(
            format!(
                "/proc/{pid}/map_files/{:x}-{:x}",
                mapping.range.start, mapping.range.end
            ),
            mapping,
        )
    };
    by_address(mapping).or_else(|error| {
        // The mapping may have been split or moved since it was seen.
        let current = Mapping::all(pid)?
            .into_iter()
            .find(|it| it.continues(mapping))
            .ok_or(io::ErrorKind::NotFound)?;
        by_address(&current).or_else(|_| {
            // `map_files` needs more privilege than this.
            let relative = current.path.strip_prefix("/").unwrap_or(&current.path);
            open_checked(
                Path::new(&format!("/proc/{pid}/root")).join(relative),
                &current,
            )
            .map_err(|_| error)
        })
    })
}

/// For a process that has gone: its file, if the path still leads there from here.
pub(crate) fn open_by_path(mapping: &Mapping) -> io::Result<File> {
    let file = open_checked(&mapping.path, mapping)?;
    if file.metadata()?.ino() == mapping.file.inode {
        Ok(file)
    } else {
        Err(io::ErrorKind::NotFound.into())
    }
}

/// Looks before it opens: a job can put a device or a pipe there, and opening those has effects.
fn open_checked(path: impl AsRef<Path>, mapping: &Mapping) -> io::Result<File> {
    let handle = File::options()
        .read(true)
        .custom_flags(libc::O_PATH)
        .open(path)?;
    let metadata = handle.metadata()?;
    // Device numbers are not compared: overlayfs and btrfs show `stat` a different one. The inode
    // number can differ as well on an overlay of several file systems.
    let on_overlay =
        || rustix::fs::fstatfs(&handle).is_ok_and(|it| it.f_type == libc::OVERLAYFS_SUPER_MAGIC);
    if !metadata.is_file() || (metadata.ino() != mapping.file.inode && !on_overlay()) {
        return Err(io::Error::other(
            "it is not the regular file that was mapped",
        ));
    }
    File::open(format!("/proc/self/fd/{}", handle.as_raw_fd()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn libraries_are_known_under_the_names_that_they_ship_with() {
        for (path, api) in [
            (
                "/usr/lib/libcuda.so.595.45.04",
                Some(Sort::Cuda(Api::Driver)),
            ),
            (
                "/venv/libcuda.so.1 (deleted)",
                Some(Sort::Cuda(Api::Driver)),
            ),
            (
                "/torch/lib/libcudart-9335f6a2.so.12",
                Some(Sort::Cuda(Api::Runtime)),
            ),
            (
                "/memfd:libcudart.so (deleted)",
                Some(Sort::Cuda(Api::Runtime)),
            ),
            ("/venv/libnccl.so.2", Some(Sort::Nccl)),
            ("/opt/libnccl-net.so", None),
            ("/usr/lib/libcudadebugger.so.1", None),
            ("/libcuda.so.1/xla_cuda_plugin.so", None),
        ] {
            assert_eq!(by_name(Path::new(path)), api, "{path}");
        }
    }
}
