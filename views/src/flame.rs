//! Flame graphs, in SVG.

use std::io::{self, Write};

use gpuwhy_model::Frame;
use gpuwhy_model::text::clip;
use inferno::flamegraph::{self, Options, Palette, color::BasicPalette};

use crate::Stacks;

/// Of a graph within a page.
const WIDTH: usize = 1100;
const LONGEST_NAME: usize = 400;
/// So that no sum of them overflows.
const LARGEST: u64 = 1 << 48;

/// Inferno splits stacks at semicolons, and takes a number at the end for a second count.
fn folded(name: &str) -> String {
    let name = clip(name, LONGEST_NAME).replace(';', ",");
    // XML has no way to write these.
    let name = name.replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    match name.rsplit_once(' ') {
        Some((start, end)) if end.bytes().all(|it| it.is_ascii_digit() || it == b'.') => {
            format!("{start}\u{a0}{end}")
        }
        _ => name,
    }
}

/// Without folders, and where a thread has Python frames, with only the innermost of its native ones.
fn brief(stack: &[Frame]) -> Vec<Frame> {
    let is_mark = |frame: &Frame| frame.module.is_none() && frame.file.is_none();
    let kept = stack.split_inclusive(is_mark).flat_map(|thread| {
        let has_python = thread.iter().any(Frame::is_python);
        let places = thread.iter().enumerate();
        places.filter(move |(place, it)| !has_python || *place == 0 || it.module.is_none())
    });
    let shorten = |(_, frame): (_, &Frame)| Frame {
        file: (frame.file.as_deref()).and_then(|it| Some(it.rsplit('/').next()?.into())),
        ..frame.clone()
    };
    kept.map(shorten).collect()
}

fn draw(stacks: &Stacks, is_brief: bool, out: impl Write) -> io::Result<()> {
    let (mut lines, unsampled) = (Vec::new(), [Frame::named(Frame::NOT_SAMPLED)]);
    let has_many_hosts = stacks.parts.windows(2).any(|it| it[0].host != it[1].host);
    for part in &stacks.parts {
        let mut root = format!("pid {}: {}", part.process.pid, part.process.comm);
        if has_many_hosts {
            root += &format!(" on {}", part.host);
        }
        for sample in part.samples.iter().filter(|it| it.value > 0) {
            let stack = if sample.stack.is_empty() {
                &unsampled[..]
            } else {
                &sample.stack
            };
            let mut line = folded(&root);
            let frames = if is_brief {
                brief(stack)
            } else {
                stack.to_vec()
            };
            for frame in frames.iter().rev() {
                line += &format!(";{}", folded(&frame.to_string()));
            }
            lines.push(format!("{line} {}", sample.value.min(LARGEST)));
        }
    }
    let mut options = Options::default();
    options.title = stacks.title.clone();
    options.count_name = stacks.measure.unit.into();
    options.deterministic = true;
    options.image_width = is_brief.then_some(WIDTH);
    if stacks.measure.unit == "bytes" {
        options.colors = Palette::Basic(BasicPalette::Blue);
    }
    flamegraph::from_lines(&mut options, lines.iter().map(String::as_str), out)
}

/// A file of its own, with a script to zoom and search.
pub fn write(stacks: &Stacks, out: &mut impl Write) -> io::Result<()> {
    draw(stacks, false, out)
}

/// An element for a page: the frames alone.
pub(crate) fn element(stacks: &Stacks) -> io::Result<String> {
    let mut file = Vec::new();
    draw(stacks, true, &mut file)?;
    // Names are escaped, so these marks are inferno's own.
    let file = String::from_utf8_lossy(&file);
    let parts = || {
        let view = file.split_once(" viewBox=\"")?.1.split_once('"')?.0;
        let frames = file.split_once("<svg id=\"frames\"")?.1;
        Some(format!(
            "<svg class=\"flame\" viewBox=\"{view}\"><svg{frames}"
        ))
    };
    parts().ok_or_else(|| io::Error::other("a flame graph has no frames"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_add_frames_or_counts() {
        assert_eq!(folded("a;b 12"), "a,b\u{a0}12");
        assert_eq!(folded("f (x.py:1)\n"), "f (x.py:1)\\n");
    }
}
