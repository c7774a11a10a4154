//! Copies the stack of a thread that is asleep. Only now is its wait known to matter, and it cannot move.

use std::fs::File;
use std::os::unix::fs::FileExt;

use bytemuck::Zeroable;
use gpuwhy_ebpf::python::Memory;
use gpuwhy_ebpf::sample::Registers;
use gpuwhy_ebpf::stack::{Code, Head, Page};
use gpuwhy_model::Pid;

use super::python::Objects;
use super::ring::Copy;
use super::space::Space;

/// What cannot be read is left as it was.
pub(super) struct ProcessMemory(Option<File>);

impl ProcessMemory {
    pub(super) fn open(pid: Pid) -> Self {
        Self(File::open(format!("/proc/{pid}/mem")).ok())
    }

    /// Gives how much it read.
    pub(super) fn read(&self, to: &mut [u8], address: u64) -> usize {
        let read = self.0.as_ref().and_then(|it| it.read_at(to, address).ok());
        read.unwrap_or(0)
    }
}

impl Memory for ProcessMemory {
    fn word(&self, address: u64) -> u64 {
        let mut bytes = [0; 8];
        self.read(&mut bytes, address);
        u64::from_ne_bytes(bytes)
    }
}

pub(super) fn read(space: &Space, registers: &Registers) -> Copy {
    let (pid, mut head, mut code) = (space.process.pid, Head::zeroed(), Vec::new());
    let memory = ProcessMemory::open(pid);
    head.registers = *registers;
    if let Some(python) = space.python().map(|it| it.interpreter) {
        let thread = python.thread(&memory, registers.thread);
        python.records(&memory, thread, &mut head.records);
        let mut address = python.innermost_frame(&memory, thread);
        for slot in &mut head.frames {
            if address == 0 {
                break;
            }
            let (parts, mut objects);
            ((*slot, parts, address), objects) =
                (python.frame(&memory, pid.0, address), Code::zeroed());
            head.frame_count += 1;
            (objects.first_line, objects.lines_address) = (parts.first_line.into(), parts.lines);
            memory.read(&mut objects.name, parts.name);
            memory.read(&mut objects.file, parts.file);
            memory.read(&mut objects.lines, parts.lines);
            code.push((slot.key, Objects::from(&objects).into()));
        }
    }
    let mut bytes = vec![0; Page::count(registers) as usize * Page::BYTES];
    let length = memory.read(&mut bytes, registers.stack & !(Page::BYTES as u64 - 1));
    bytes.truncate(length);
    Copy {
        bytes,
        code: code.into_iter().collect(),
        ..Copy::new(&head)
    }
}
