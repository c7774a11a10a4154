//! A Unix socket that listens at a path, and owns the file there.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

use crate::Error;

/// Dropping it takes the file away.
pub struct SocketFile {
    path: PathBuf,
    inode: u64,
}

impl SocketFile {
    /// Takes the place of a socket that nobody listens on, and of nothing else. The listener does not block.
    pub fn listen(path: &Path, mode: u32) -> Result<(UnixListener, Self), Error> {
        let listen = || {
            make_way(path)?;
            let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
            let socket =
                rustix::net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
            rustix::net::bind(&socket, &SocketAddrUnix::new(path)?)?;
            let file = Self {
                path: path.into(),
                inode: fs::symlink_metadata(path)?.ino(),
            };
            // Nobody can connect until it listens, whatever the umask.
            fs::set_permissions(path, Permissions::from_mode(mode))?;
            rustix::net::listen(&socket, -1)?;
            Ok((socket.into(), file))
        };
        listen().map_err(|reason| Error::new("listen on", path, reason))
    }
}

fn make_way(path: &Path) -> io::Result<()> {
    let folder = path.parent().filter(|it| !it.as_os_str().is_empty());
    match (fs::symlink_metadata(path), folder) {
        (Ok(it), _) if !it.file_type().is_socket() => Err(io::Error::other("that is not a socket")),
        (Ok(_), _) => match UnixStream::connect(path) {
            Err(error) if error.kind() == ErrorKind::ConnectionRefused => fs::remove_file(path),
            _ => Err(io::Error::other("another program listens there")),
        },
        (Err(_), Some(folder)) if !folder.exists() => {
            fs::create_dir_all(folder)?;
            fs::set_permissions(folder, Permissions::from_mode(0o755))
        }
        (Err(_), _) => Ok(()),
    }
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        if fs::symlink_metadata(&self.path).is_ok_and(|it| it.ino() == self.inode) {
            let _ = fs::remove_file(&self.path);
        }
    }
}
