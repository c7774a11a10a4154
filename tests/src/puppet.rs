//! The simulator's programs, driven by lines on their standard input.

use std::io::{BufRead, BufReader, Lines, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::sim;

/// Killed when dropped.
pub struct Puppet {
    child: Child,
    lines: Option<Lines<BufReader<ChildStdout>>>,
    /// Its first line.
    pub ready: Value,
}

impl Puppet {
    /// Starts a program of the simulator with options that are split at spaces, and waits until it is ready.
    pub fn start(program: &str, options: &str) -> Self {
        let mut command = Command::new(sim(program));
        command.args(options.split(' ').filter(|word| !word.is_empty()));
        Self::of(command)
    }

    /// The same for any program that prints a line of JSON when it is ready.
    pub fn of(mut command: Command) -> Self {
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let lines = Some(BufReader::new(child.stdout.take().unwrap()).lines());
        let mut puppet = Self {
            child,
            lines,
            ready: Value::Null,
        };
        puppet.ready = puppet.next_line();
        puppet
    }

    /// A `caller` that has loaded these libraries.
    pub fn caller_of(libraries: &[&Path]) -> Self {
        let mut caller = Self::start("caller", "");
        for library in libraries {
            caller.ask(&format!("open {}", library.display()));
        }
        caller
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Sends a command, without waiting for its answer.
    pub fn tell(&mut self, command: &str) {
        writeln!(self.child.stdin.as_mut().unwrap(), "{command}").unwrap();
    }

    pub fn ask(&mut self, command: &str) -> Value {
        self.tell(command);
        self.next_line()
    }

    pub fn next_line(&mut self) -> Value {
        let line = self.lines.as_mut().unwrap().next();
        let line: Value =
            serde_json::from_str(&line.expect("the program has ended").unwrap()).unwrap();
        assert_ne!(line["event"], "error", "{line}");
        line
    }

    /// Has a thread read all further lines, and sends when each step ended.
    pub fn step_times(&mut self) -> Receiver<u64> {
        let (lines, (sender, times)) = (self.lines.take().unwrap(), channel());
        std::thread::spawn(move || {
            for line in lines.map_while(Result::ok) {
                let line: Value = serde_json::from_str(&line).unwrap();
                assert_ne!(line["event"], "error", "{line}");
                if line["event"] == "step" {
                    let _ = sender.send(line["mono_ns"].as_u64().unwrap());
                }
            }
        });
        times
    }

    /// For a job with `--print-steps`.
    pub fn wait_for_step(&mut self, step: u64) {
        while self.next_line()["step"].as_u64() < Some(step) {}
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn wait(&mut self) -> std::process::ExitStatus {
        self.child.wait().unwrap()
    }
}

impl Drop for Puppet {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
