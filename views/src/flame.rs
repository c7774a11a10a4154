//! Flame graphs, in SVG.

use std::io::{self, Write};

use gpuwhy_model::Frame;
use gpuwhy_model::text::clip;
use gpuwhy_sinks::Layout;
use inferno::flamegraph::{self, Options, Palette, color::BasicPalette};

use crate::Stacks;

/// Of a graph within a page.
const WIDTH: usize = 1100;
const MOST_FRAMES: usize = 40;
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

fn draw(
    stacks: &Stacks,
    most_frames: usize,
    width: Option<usize>,
    out: impl Write,
) -> io::Result<()> {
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
            for frame in Layout::telling_frames(stack, most_frames).iter().rev() {
                line += &format!(";{}", folded(&frame.to_string()));
            }
            lines.push(format!("{line} {}", sample.value.min(LARGEST)));
        }
    }
    let mut options = Options::default();
    options.title = stacks.title.clone();
    options.count_name = stacks.measure.unit.into();
    options.deterministic = true;
    options.image_width = width;
    if stacks.measure.unit == "bytes" {
        options.colors = Palette::Basic(BasicPalette::Mem);
    }
    flamegraph::from_lines(&mut options, lines.iter().map(String::as_str), out)
}

/// A file of its own, with a script to zoom and search.
pub fn write(stacks: &Stacks, out: &mut impl Write) -> io::Result<()> {
    draw(stacks, usize::MAX, None, out)
}

/// An element for a page: the frames alone. `is_brief` leaves out native frames where there are Python's.
pub(crate) fn element(stacks: &Stacks, is_brief: bool) -> io::Result<String> {
    let mut file = Vec::new();
    let most_frames = if is_brief { MOST_FRAMES } else { usize::MAX };
    draw(stacks, most_frames, Some(WIDTH), &mut file)?;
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
