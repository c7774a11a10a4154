//! A real terminal: a tmux server of the test's own.

use std::process::Command;

use tempfile::TempDir;

use crate::eventually;
use crate::history::Said;

pub struct Terminal(TempDir);

impl Terminal {
    /// Runs a line of shell, and keeps the screen after it.
    pub fn run(line: &str, columns: u16, rows: u16) -> Self {
        let terminal = Self(tempfile::tempdir().unwrap());
        let (columns, rows) = (columns.to_string(), rows.to_string());
        let line = format!("{line}; read -r _");
        terminal.tmux(&[
            "new-session",
            "-d",
            "-x",
            &columns,
            "-y",
            &rows,
            "sh",
            "-c",
            &line,
        ]);
        terminal
    }

    fn command(&self) -> Command {
        let mut tmux = Command::new("tmux");
        tmux.args(["-u", "-f", "/dev/null", "-S"]);
        tmux.arg(self.0.path().join("socket"));
        tmux
    }

    pub fn tmux(&self, arguments: &[&str]) -> String {
        Said::from(self.command().args(arguments).output().unwrap()).text()
    }

    pub fn screen(&self) -> String {
        self.tmux(&["capture-pane", "-p"])
    }

    /// Gives the screen once it has all of these.
    #[track_caller]
    pub fn wait_for(&self, parts: &[&str]) -> String {
        let shown = || Some(self.screen()).filter(|it| parts.iter().all(|part| it.contains(part)));
        eventually(shown).unwrap_or_else(|| panic!("no {parts:?} in:\n{}", self.screen()))
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.command().arg("kill-server").output();
    }
}
