//! Finds the offsets that the programs need in the running kernel's type information.

use std::io::ErrorKind;

use btfparse::{Offset, Readable, TypeInformation, TypeVariant};
use gpuwhy_ebpf::layout::Layout;

use super::Error;

const PATH: &str = "/sys/kernel/btf/vmlinux";

pub(super) fn read() -> Result<Vec<u8>, Error> {
    std::fs::read(PATH).map_err(|source| match source.kind() {
        ErrorKind::NotFound => Error::NoBtf,
        _ => Error::Read { path: PATH, source },
    })
}

struct Bytes<'a>(&'a [u8]);

impl Readable for Bytes<'_> {
    fn read(&self, offset: u64, buffer: &mut [u8]) -> btfparse::Result<()> {
        let bytes = self
            .0
            .get(offset as usize..)
            .and_then(|rest| rest.get(..buffer.len()));
        buffer.copy_from_slice(
            bytes.ok_or_else(|| btfparse::Error::new(btfparse::ErrorKind::EOF, "cut short"))?,
        );
        Ok(())
    }
}

struct Types(TypeInformation);

impl Types {
    /// Functions and typedefs share names with structs, so the library's index by name will not do.
    fn structure(&self, name: &'static str) -> Option<Structure<'_>> {
        let named = |variant: &TypeVariant| matches!(variant, TypeVariant::Struct(it) if it.name().as_deref() == Some(name));
        let (&id, _) = self.0.get().iter().find(|(_, variant)| named(variant))?;
        Some(Structure {
            types: &self.0,
            name,
            id,
        })
    }

    fn required(&self, name: &'static str) -> Result<Structure<'_>, Error> {
        self.structure(name)
            .ok_or_else(|| Error::Btf(format!("no struct {name}")))
    }

    /// How many arguments a tracepoint passes.
    fn arguments(&self, tracepoint: &str) -> Option<usize> {
        let pointer = self.0.id_of(&format!("btf_trace_{tracepoint}"))?;
        match self.0.from_id(self.0.pointee_tid(pointer).ok()?)? {
            TypeVariant::FuncProto(prototype) => prototype.parameter_list().len().checked_sub(1),
            _ => None,
        }
    }
}

struct Structure<'a> {
    types: &'a TypeInformation,
    name: &'static str,
    id: u32,
}

impl Structure<'_> {
    fn bit(&self, field: &str) -> Result<u32, Error> {
        match self.types.offset_of(self.id, field) {
            Ok((_, Offset::ByteOffset(byte))) => Ok(byte * 8),
            Ok((_, Offset::BitOffsetAndSize(bit, _))) => Ok(bit),
            Err(_) => Err(Error::Btf(format!("no {}.{field}", self.name))),
        }
    }

    fn byte(&self, field: &str) -> Result<u32, Error> {
        self.bit(field).map(|bit| bit / 8)
    }
}

pub(super) fn layout(btf: &[u8]) -> Result<Layout, Error> {
    let types = Types(
        TypeInformation::new(&Bytes(btf))
            .map_err(|error| Error::Btf(error.message().to_owned()))?,
    );
    if types.structure("bpf_perf_link").is_none() {
        return Err(Error::TooOld("eBPF attach cookies"));
    }
    let task = types.required("task_struct")?;
    let registers = types.required("pt_regs")?;
    let (syscall, first_argument, regs_second_argument) = if cfg!(target_arch = "x86_64") {
        ("orig_ax", "di", registers.byte("si")?)
    } else {
        ("syscallno", "orig_x0", registers.byte("regs")? + 8)
    };
    let (instruction, stack, frame, link) = if cfg!(target_arch = "x86_64") {
        let [ip, sp, bp] = ["ip", "sp", "bp"].map(|name| registers.byte(name));
        (ip?, sp?, bp?, Layout::ABSENT)
    } else {
        let x = registers.byte("regs")?;
        (
            registers.byte("pc")?,
            registers.byte("sp")?,
            x + 29 * 8,
            x + 30 * 8,
        )
    };
    let iowait = task.bit("in_iowait")?;
    let memstall = task.bit("in_memstall").ok();
    let quota = task
        .byte("se.cfs_rq")
        .ok()
        .zip(types.required("cfs_rq")?.byte("throttle_count").ok());
    let (task_cfs_rq, cfs_rq_throttle_count) = quota.unwrap_or((Layout::ABSENT, Layout::ABSENT));
    Ok(Layout {
        task_pid: task.byte("pid")?,
        task_tgid: task.byte("tgid")?,
        task_comm: task.byte("comm")?,
        task_state: task.byte("__state").or_else(|_| task.byte("state"))?,
        task_flags: task.byte("flags")?,
        task_stack: task.byte("stack")?,
        task_leader: task.byte("group_leader")?,
        task_signal: task.byte("signal")?,
        task_files: task.byte("files")?,
        task_exit_code: task.byte("exit_code")?,
        task_start_boottime: task.byte("start_boottime")?,
        task_thread_pointer: task
            .byte("thread.fsbase")
            .or_else(|_| task.byte("thread.uw.tp_value"))?,
        task_min_flt: task.byte("min_flt")?,
        task_maj_flt: task.byte("maj_flt")?,
        task_iowait: iowait / 8,
        task_iowait_mask: 1 << (iowait % 8),
        task_memstall: memstall.map_or(0, |bit| bit / 8),
        task_memstall_mask: memstall.map_or(0, |bit| 1 << (bit % 8)),
        task_cpus_allowed: task.byte("nr_cpus_allowed")?,
        task_throttled: task.byte("throttled").unwrap_or(Layout::ABSENT),
        task_cfs_rq,
        cfs_rq_throttle_count,
        signal_live: types.required("signal_struct")?.byte("live")?,
        files_table: types.required("files_struct")?.byte("fdt")?,
        table_files: types.required("fdtable")?.byte("fd")?,
        file_inode: types.required("file")?.byte("f_inode")?,
        inode_mode: types.required("inode")?.byte("i_mode")?,
        regs_syscall: registers.byte(syscall)?,
        regs_first_argument: registers.byte(first_argument)?,
        regs_second_argument,
        regs_instruction_pointer: instruction,
        regs_stack_pointer: stack,
        regs_frame_pointer: frame,
        regs_link: link,
        stack_size: (rustix::param::page_size() as u32).max(32 << 10),
        // It gained the victim's uid in the same change that made it pass the task.
        victim_is_task: (types.arguments("mark_victim") == Some(2)).into(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_running_kernel_has_every_required_field() {
        let layout = layout(&read().unwrap()).unwrap();
        assert_eq!(layout.task_tgid, layout.task_pid + 4);
        assert!(layout.task_iowait_mask.is_power_of_two());
    }

    #[test]
    fn damaged_type_information_is_an_error() {
        assert!(matches!(
            layout(&read().unwrap()[..4096]),
            Err(Error::Btf(_))
        ));
    }
}
