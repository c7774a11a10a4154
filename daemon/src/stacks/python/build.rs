//! Which CPython a file holds, and where that version keeps things. Nothing is run, and only exported
//! symbols are needed.

use std::ops::Range;

use gpuwhy_ebpf::python::Interpreter;

use super::Python;
use crate::discovery::Elf;

const ABSENT: u32 = Interpreter::ABSENT;

/// From the headers of each version, for 64-bit builds with the GIL. `main` is its offset in `_PyRuntime`.
const V9: Interpreter = Interpreter {
    main: 40,
    first_thread: 8,
    thread_id: 176,
    thread_frame: 24,
    record_frame: ABSENT,
    thread_record: ABSENT,
    record_previous: ABSENT,
    frame_previous: 24,
    frame_code: 32,
    frame_instruction: 104,
    frame_flag: 0,
    code_name: 112,
    code_file: 104,
    code_lines: 120,
    code_first_line: 40,
};
const V10: Interpreter = Interpreter {
    thread_record: 48,
    record_previous: 8,
    frame_instruction: 96,
    ..V9
};
const V11: Interpreter = Interpreter {
    main: 48,
    first_thread: 16,
    thread_id: 152,
    thread_frame: 56,
    record_frame: 8,
    thread_record: 56,
    record_previous: 16,
    frame_previous: 48,
    frame_code: 32,
    frame_instruction: 56,
    frame_flag: 68,
    code_name: 128,
    code_file: 112,
    code_lines: 136,
    code_first_line: 72,
};
const V12: Interpreter = Interpreter {
    first_thread: 72,
    thread_id: 136,
    record_frame: 0,
    thread_record: ABSENT,
    frame_previous: 8,
    frame_code: 0,
    frame_flag: 70,
    code_first_line: 68,
    ..V11
};
/// From here on, `main` and `first_thread` vary between patch releases, and the runtime states them.
const V13: Interpreter = Interpreter {
    thread_id: 152,
    thread_frame: 72,
    record_frame: ABSENT,
    ..V12
};
const V14: Interpreter = Interpreter {
    frame_flag: 74,
    ..V13
};

/// With the addresses that the file gives.
pub(in crate::stacks) struct Build(Python);

impl Build {
    /// `None` if it is no CPython. An error says what it is.
    pub(in crate::stacks) fn of(elf: &Elf<'_>) -> Option<Result<Self, String>> {
        let runtime = elf.symbol("_PyRuntime")?.start;
        let evaluator = elf.symbol("_PyEval_EvalFrameDefault")?;
        let version = elf.symbol("Py_Version").and_then(|it| elf.word(it.start));
        let (major, minor) = match version {
            Some(version) => ((version >> 24) as u8, (version >> 16) as u8),
            None if elf.symbol("PyGC_Enable").is_some() => (3, 10),
            None if elf.symbol("PyCMethod_New").is_some() => (3, 9),
            None => return Some(Err("a Python older than 3.9".into())),
        };
        let unknown = |kind| format!("{kind}Python {major}.{minor}");
        if elf.symbol("_Py_RefTotal").is_some() && elf.symbol("_Py_ForgetReference").is_some() {
            return Some(Err(unknown("a tracing build of ")));
        }
        let interpreter = match (major, minor) {
            (3, 9) => Ok(V9),
            (3, 10) => Ok(V10),
            (3, 11) => Ok(V11),
            (3, 12) => Ok(V12),
            (3, 13) => as_stated(V13, elf, runtime).ok_or_else(|| unknown("a free-threaded ")),
            (3, 14) => as_stated(V14, elf, runtime).ok_or_else(|| unknown("a free-threaded ")),
            _ => Err(unknown("")),
        };
        Some(interpreter.map(|interpreter| {
            Self(Python {
                minor,
                interpreter: Interpreter {
                    main: runtime.wrapping_add(interpreter.main),
                    ..interpreter
                },
                evaluator,
            })
        }))
    }

    pub(in crate::stacks) fn version(&self) -> String {
        format!("3.{}", self.0.minor)
    }

    pub(in crate::stacks) fn loaded_at(&self, bias: u64) -> Python {
        let Range { start, end } = self.0.evaluator;
        Python {
            interpreter: Interpreter {
                main: self.0.interpreter.main.wrapping_add(bias),
                ..self.0.interpreter
            },
            evaluator: start.wrapping_add(bias)..end.wrapping_add(bias),
            ..self.0
        }
    }
}

/// `_PyRuntime` begins with a table of offsets for debuggers.
fn as_stated(usual: Interpreter, elf: &Elf<'_>, runtime: u64) -> Option<Interpreter> {
    const FREE_THREADED: u64 = 16;
    const INTERPRETERS: u64 = 40;
    const THREADS: u64 = 72;
    let stated = |at| elf.word(runtime.wrapping_add(at));
    (stated(FREE_THREADED)? == 0).then_some(Interpreter {
        // The main interpreter follows the head of their list.
        main: stated(INTERPRETERS)?.wrapping_add(8),
        first_thread: stated(THREADS)? as u32,
        ..usual
    })
}
