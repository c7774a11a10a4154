//! What a stack says, in a few words.

use gpuwhy_model::text::{clip, printable};
use gpuwhy_model::{Frame, Stack};

pub(crate) fn is_in(frame: &Frame, libraries: &[&str]) -> bool {
    let module = frame.module.as_deref().unwrap_or_default();
    libraries.iter().any(|name| module.starts_with(name))
}

/// The innermost frame that the job's author is likely to have written.
pub(crate) fn telling(stack: &Stack) -> Option<&Frame> {
    const PLUMBING: [&str; 9] = [
        "libcuda",
        "libc10",
        "libtorch",
        "libstdc++",
        "libc.so",
        "libc-",
        "libpthread",
        "ld-",
        "[vdso]",
    ];
    let is_installed = |frame: &Frame| {
        let file = frame.file.as_deref().unwrap_or_default();
        file.contains("-packages/") || file.contains("/lib/python") || file.starts_with('<')
    };
    let python = || stack.iter().filter(|frame| frame.is_python());
    python()
        .find(|frame| !is_installed(frame))
        .or_else(|| python().next())
        .or_else(|| stack.iter().find(|frame| !is_in(frame, &PLUMBING)))
        .or(stack.first())
}

/// Whether the stack is within two lines of the place, or in its very function where lines are not known.
pub(crate) fn is_near(stack: &Stack, place: &Frame) -> bool {
    let is_same = |it: &Frame| {
        (&it.function, &it.file, &it.module) == (&place.function, &place.file, &place.module)
    };
    match place.line {
        Some(line) => stack
            .iter()
            .any(|it| is_same(it) && it.line.is_some_and(|it| it.abs_diff(line) <= 2)),
        None => telling(stack).is_some_and(is_same),
    }
}

/// As in `forward (model.py:12)`.
pub(crate) fn place(stack: &Stack) -> Option<String> {
    let frame = telling(stack)?;
    let function = clip(&frame.function, 120);
    let file = frame.file.as_deref().and_then(|it| it.rsplit('/').next());
    let place = match (file, frame.line, frame.module.as_deref()) {
        (Some(file), Some(line), _) => format!("{function} ({}:{line})", clip(file, 80)),
        (Some(place), None, _) | (None, _, Some(place)) => {
            format!("{function} ({})", clip(place, 80))
        }
        (None, _, None) => function,
    };
    Some(printable(&place).into_owned())
}

fn has_native(stack: &Stack, prefixes: &[&str]) -> bool {
    let mut native = stack.iter().filter(|frame| !frame.is_python());
    native.any(|frame| prefixes.iter().any(|it| frame.function.starts_with(it)))
}

pub(crate) fn collects_garbage(stack: &Stack) -> bool {
    has_native(
        stack,
        &[
            "gc_collect",
            "_PyGC_Collect",
            "_Py_RunGC",
            "collect_with_callback",
            "collect_generations",
        ],
    )
}

pub(crate) fn takes_gil(stack: &Stack) -> bool {
    has_native(
        stack,
        &[
            "take_gil",
            "PyEval_RestoreThread",
            "PyEval_AcquireThread",
            "PyGILState_Ensure",
            "_PyThreadState_Attach",
        ],
    )
}

/// Whether a compiler is at work inside the process. PyTorch's also wrap the code that they have compiled,
/// so only their inner parts count.
pub(crate) fn compiles(stack: &Stack) -> bool {
    const LIBRARIES: [&str; 6] = [
        "libnvrtc",
        "libnvJitLink",
        "libnvidia-ptxjit",
        "libnvidia-nvvm",
        "libnvvm",
        "libLLVM",
    ];
    const FILES: [&str; 4] = [
        "/_dynamo/convert_frame.py",
        "/_inductor/compile_fx.py",
        "/triton/compiler/",
        "/jax/_src/compiler.py",
    ];
    stack.iter().any(|frame| {
        let file = frame.file.as_deref().unwrap_or_default();
        is_in(frame, &LIBRARIES) || FILES.iter().any(|it| file.contains(it))
    })
}
