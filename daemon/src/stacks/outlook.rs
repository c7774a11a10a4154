//! How far a process's stacks can be followed, going by what unwinding needs. It can block.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::sync::Arc;

use gpuwhy_model::Pid;

use super::module::Module;
use crate::discovery::{self, Elf};
use crate::procfs::Mapping;

#[derive(Default)]
pub(crate) struct Outlook {
    /// The names of its files of code that cannot be opened.
    pub unreadable: Vec<Arc<str>>,
    pub without_tables: Vec<Arc<str>>,
    /// The version, or what it runs if its frames cannot be read.
    pub python: Option<Result<String, String>>,
}

impl Outlook {
    pub(crate) fn of(pid: Pid) -> io::Result<Self> {
        File::open(format!("/proc/{pid}/mem"))?;
        let (mut outlook, mut seen) = (Self::default(), BTreeSet::new());
        for mapping in Mapping::all(pid)? {
            if !seen.insert(mapping.path.clone()) {
                continue;
            }
            let name = mapping
                .path
                .file_name()
                .unwrap_or_default()
                .to_string_lossy();
            let Ok(file) = discovery::open(pid, &mapping) else {
                outlook.unreadable.push(name.into());
                continue;
            };
            let module = Module::new(&name, file);
            // What is no ELF file holds code that was made at run time, and has no tables to give.
            if Elf::parse(&module.file).is_ok_and(|elf| elf.section(".eh_frame_hdr").is_none()) {
                outlook.without_tables.push(module.name.clone());
            }
            if let Some(build) = module.python() {
                outlook.python = Some(build.as_ref().map(|it| it.version()).map_err(String::clone));
            }
        }
        Ok(outlook)
    }
}
