//! A chain as a block of text: what happened, what it cost, why, and what to do.

use std::io::{self, Write};

use gpuwhy_model::text::{millis, printable};
use gpuwhy_model::{
    Chain, Comm, Frame, IncidentState, Link, LinkState, Pid, Severity, Share, Tid, Timestamp,
};

use super::style::{Palette, Style};

/// The innermost frames say most, and the JSON record has them all.
const MOST_FRAMES: usize = 8;
/// For each of the many holders of memory.
const MOST_FRAMES_OF_HOLDER: usize = 4;
/// In a stack with Python frames, a native one says only which call they led to.
const MOST_NATIVE_FRAMES: usize = 1;
const MOST_THREADS: usize = 16;

/// How a chain is written.
#[derive(Clone, Copy)]
pub struct Layout {
    palette: Palette,
    is_whole: bool,
}

impl Layout {
    pub fn brief(palette: Palette) -> Self {
        let is_whole = false;
        Self { palette, is_whole }
    }

    /// With every frame and every thread.
    pub fn whole(palette: Palette) -> Self {
        let is_whole = true;
        Self { palette, is_whole }
    }

    fn most(self, in_brief: usize) -> usize {
        if self.is_whole { usize::MAX } else { in_brief }
    }

    pub fn write(self, time: Timestamp, chain: &Chain, out: &mut Vec<u8>) -> io::Result<()> {
        let palette = self.palette;
        writeln!(out, "{} {}", palette.time(time), head(chain, palette))?;
        if !chain.summary.is_empty() {
            writeln!(out, "  {}", printable(&chain.summary))?;
        }
        if let Some(job) = chain.process.identity.brief() {
            writeln!(out, "  Job: {job}")?;
        }
        for (place, share) in chain.shares().enumerate() {
            let lead = if place == 0 { "Cause" } else { "Also" };
            writeln!(out, "  {lead}: {}", self.cause(&share, chain.lost_ms))?;
        }
        for (depth, link) in chain.tree() {
            self.write_link(link, depth, out)?;
        }
        if !chain.threads.is_empty() {
            writeln!(out, "  Threads:")?;
        }
        let most = self.most(MOST_THREADS);
        for link in chain.threads.iter().take(most) {
            self.write_link(link, 0, out)?;
        }
        if chain.threads.len() > most {
            writeln!(out, "    and {} more", chain.threads.len() - most)?;
        }
        if !chain.advice.is_empty() {
            writeln!(out, "  Advice: {}", printable(&chain.advice))?;
        }
        writeln!(out)
    }

    /// As in `cpu_contention by backup (pid 977), which explains 2.9 s (94%)`.
    pub fn cause(self, share: &Share, lost_ms: u64) -> String {
        let mut text = self.palette.paint(Style::Bold, share.cause);
        if let Some(culprit) = &share.culprit {
            let culprit = who(&culprit.comm, culprit.pid, culprit.tid);
            text += &format!(" by {}", self.palette.paint(Style::Bold, culprit));
        }
        if share.explained_ms > 0 && lost_ms > 0 {
            let percent = (100.0 * share.explained_ms as f64 / lost_ms as f64).min(100.0);
            let explained = millis(share.explained_ms);
            text += &format!(", which explains {explained} ({percent:.0}%)");
        }
        text
    }

    fn write_link(self, link: &Link, depth: usize, out: &mut Vec<u8>) -> io::Result<()> {
        let indent = " ".repeat(4 + 3 * depth);
        let lead = match depth {
            0 => indent.clone(),
            _ => format!("{}└─ ", &indent[3..]),
        };
        writeln!(out, "{lead}{}", Self::link(link))?;
        let most = self.most(match link.state {
            LinkState::Holding { .. } => MOST_FRAMES_OF_HOLDER,
            _ => MOST_FRAMES,
        });
        let shown = Self::telling_frames(&link.stack, most);
        let hidden = link.stack.len() - shown.len();
        let more = (hidden > 0).then(|| format!("and {hidden} more"));
        for line in shown.into_iter().map(|it| format!("at {it}")).chain(more) {
            writeln!(out, "{indent}     {}", self.palette.paint(Style::Dim, line))?;
        }
        Ok(())
    }

    /// As in `loader (pid 4121, tid 4188): runnable for 2.9 s (CPU 1)`.
    pub fn link(link: &Link) -> String {
        let tid = Some(link.tid).filter(|tid| tid.0 != link.pid.0);
        let mut text = format!("{}: {}", who(&link.comm, link.pid, tid), link.doing());
        if let Some(detail) = &link.detail {
            text += &format!(" ({})", printable(detail));
        }
        text
    }

    /// Under PyTorch, dozens of native frames come before the first line of Python.
    pub fn telling_frames(stack: &[Frame], most: usize) -> Vec<&Frame> {
        let first = stack.iter().position(Frame::is_python);
        let Some(first) = first.filter(|_| stack.len() > most) else {
            return stack.iter().take(most).collect();
        };
        let python = stack.iter().filter(|frame| frame.is_python());
        let native = &stack[..first.min(MOST_NATIVE_FRAMES)];
        native.iter().chain(python).take(most).collect()
    }
}

fn head(chain: &Chain, palette: Palette) -> String {
    let style = match chain.severity {
        Severity::Info => Style::Cyan,
        Severity::Warning => Style::Yellow,
        Severity::Critical => Style::Red,
    };
    let (state, so_far) = match chain.state {
        IncidentState::Open => (chain.state.to_string(), " so far"),
        IncidentState::Closed => (palette.paint(Style::Green, chain.state), ""),
    };
    let lost = match chain.lost_ms {
        0 => String::new(),
        ms => format!(": {} lost{so_far}", palette.paint(Style::Bold, millis(ms))),
    };
    format!(
        "{} {} in {}, {state}{lost}",
        palette.paint(style, chain.severity.to_string().to_uppercase()),
        palette.paint(Style::Bold, chain.symptom),
        who(&chain.process.comm, chain.process.pid, None),
    )
}

pub fn who(comm: &Comm, pid: Pid, tid: Option<Tid>) -> String {
    match tid {
        Some(tid) => format!("{comm} (pid {pid}, tid {tid})"),
        None => format!("{comm} (pid {pid})"),
    }
}

#[cfg(test)]
mod tests {
    use gpuwhy_model::{Cause, Symptom};

    use super::*;
    use crate::samples;

    fn shown(chain: &Chain, palette: Palette) -> String {
        let mut out = Vec::new();
        Layout::brief(palette)
            .write(samples::time(), chain, &mut out)
            .unwrap();
        String::from_utf8(out).unwrap()
    }

    fn at(function: &str, module: Option<&str>, place: Option<(&str, u32)>) -> Frame {
        Frame {
            function: function.into(),
            module: module.map(Into::into),
            file: place.map(|(file, _)| file.into()),
            line: place.map(|(_, line)| line),
        }
    }

    #[test]
    fn a_chain_reads_from_symptom_to_advice() {
        let mut chain = samples::chain();
        chain.links[0].stack = vec![
            at("futex_wait", Some("libc.so.6"), None),
            at("main", Some("python3"), Some(("train.py", 88))),
        ]
        .into();
        assert_eq!(
            shown(&chain, Palette::Plain),
            "\
2026-01-01T12:00:03.120Z WARNING slowdown in python3 (pid 4121), open: 3.1 s lost so far
  Steps went from 9 ms to 47 ms.
  Cause: cpu_contention by backup (pid 977), which explains 2.9 s (94%)
    python3 (pid 4121): blocked for 3.0 s (futex)
         at futex_wait (libc.so.6)
         at main (train.py:88)
    └─ loader (pid 4121, tid 4188): runnable for 2.9 s (CPU 1)
       └─ backup (pid 977): running for 2.9 s
  Advice: Move backup off CPU 1.

"
        );
    }

    #[test]
    fn what_a_chain_lacks_is_left_out() {
        let chain = Chain {
            state: IncidentState::Closed,
            cause: Cause::Unknown,
            culprit: None,
            lost_ms: 0,
            explained_ms: 0,
            links: Vec::new(),
            summary: String::new(),
            advice: String::new(),
            ..samples::chain()
        };
        assert_eq!(
            shown(&chain, Palette::Plain),
            "2026-01-01T12:00:03.120Z WARNING slowdown in python3 (pid 4121), closed\n  Cause: unknown\n\n"
        );
    }

    #[test]
    fn no_text_from_a_job_reaches_the_terminal_raw() {
        let evil = "\x1b[2J\n";
        let mut chain = samples::chain();
        chain.process.comm = evil.into();
        chain.culprit.as_mut().unwrap().comm = evil.into();
        (chain.summary, chain.advice) = (evil.into(), evil.into());
        chain.links.truncate(1);
        chain.links[0].comm = evil.into();
        chain.links[0].detail = Some(evil.into());
        chain.links[0].stack =
            vec![at(evil, Some(evil), None), at("f", None, Some((evil, 1)))].into();
        assert_eq!(
            shown(&chain, Palette::Plain),
            r"2026-01-01T12:00:03.120Z WARNING slowdown in \u{1b}[2J\n (pid 4121), open: 3.1 s lost so far
  \u{1b}[2J\n
  Cause: cpu_contention by \u{1b}[2J\n (pid 977), which explains 2.9 s (94%)
    \u{1b}[2J\n (pid 4121): blocked for 3.0 s (\u{1b}[2J\n)
         at \u{1b}[2J\n (\u{1b}[2J\n)
         at f (\u{1b}[2J\n:1)
  Advice: \u{1b}[2J\n

"
        );
    }

    #[test]
    fn a_deep_stack_is_cut_and_says_so() {
        let mut chain = samples::chain();
        chain.links[0].stack = vec![at("f", None, None); 11].into();
        let text = shown(&chain, Palette::Plain);
        assert_eq!(text.matches("at f\n").count(), 8);
        assert!(text.contains("at f\n         and 3 more\n"));
    }

    #[test]
    fn an_oom_lists_its_holders_side_by_side_by_their_python_frames() {
        let mut chain = Chain {
            symptom: Symptom::GpuOom,
            cause: Cause::GpuMemory,
            lost_ms: 0,
            explained_ms: 0,
            summary: String::new(),
            advice: String::new(),
            ..samples::chain()
        };
        let mut stack = vec![at("cuMemAlloc", Some("libcuda.so.1"), None)];
        stack.extend(vec![at("at::empty", Some("libtorch.so"), None); 30]);
        stack.push(at("forward", None, Some(("model.py", 12))));
        stack.push(at("Py_RunMain", Some("python3"), None));
        let states = [
            LinkState::Refused {
                bytes: Some(2 << 30),
                free_bytes: None,
                total_bytes: None,
            },
            LinkState::Holding { bytes: 300 << 20 },
            LinkState::Holding { bytes: 12 << 30 },
        ];
        for (link, state) in chain.links.iter_mut().zip(states) {
            (link.state, link.detail) = (state, None);
        }
        chain.links[0].stack = stack.into();
        assert_eq!(
            shown(&chain, Palette::Plain),
            "\
2026-01-01T12:00:03.120Z WARNING gpu_oom in python3 (pid 4121), open
  Cause: gpu_memory by backup (pid 977)
    python3 (pid 4121): refused 2.0 GiB
         at cuMemAlloc (libcuda.so.1)
         at forward (model.py:12)
         and 31 more
    └─ loader (pid 4121, tid 4188): holding 300 MiB
    └─ backup (pid 977): holding 12.0 GiB

"
        );
    }

    #[test]
    fn colour_marks_the_severity() {
        assert!(shown(&samples::chain(), Palette::Ansi).contains(" \x1b[33mWARNING\x1b[0m "));
    }
}
