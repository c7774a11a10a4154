//! The commands that read a history, and a client for the MCP server.

use std::path::Path;
use std::process::{Command, Output};

use serde_json::Value;

use crate::{Site, binary, python_tool};

/// What a command left.
#[derive(Debug)]
pub struct Said {
    pub status: i32,
    pub out: String,
    pub log: String,
}

impl From<Output> for Said {
    fn from(output: Output) -> Self {
        Self {
            status: output.status.code().unwrap(),
            out: String::from_utf8(output.stdout).unwrap(),
            log: String::from_utf8(output.stderr).unwrap(),
        }
    }
}

impl Said {
    /// The output of one that must have succeeded.
    #[track_caller]
    pub fn text(self) -> String {
        assert_eq!(self.status, 0, "{self:?}");
        self.out
    }

    #[track_caller]
    pub fn json_lines(self) -> Vec<Value> {
        let text = self.text();
        let lines = text.lines().map(|it| serde_json::from_str(it).unwrap());
        lines.collect()
    }
}

impl Site {
    /// Runs `gpuwhy` with these words.
    pub fn ask(&self, words: &str) -> Said {
        let output = self.command().args(words.split(' ')).output();
        output.unwrap().into()
    }

    /// The first value of a query on `history.db`.
    #[track_caller]
    pub fn select(&self, sql: &str) -> Value {
        let arguments = ["query", "--json", "--store", "history.db", sql];
        let said = Said::from(self.command().args(arguments).output().unwrap());
        let row = said.json_lines().swap_remove(0);
        row.as_object().unwrap().values().next().unwrap().clone()
    }
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no `{part}` in:\n{text}");
    }
}

/// Has the official Python SDK list the tools of `gpuwhy mcp` and make these calls, each a name and its arguments.
/// Gives `tools` and `results`.
pub fn through_mcp(store: &Path, calls: Value) -> Value {
    let mut client = Command::new(python_tool("python"));
    client.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/src/mcp_client.py"));
    client.arg(calls.to_string()).arg(binary());
    let output = client.args(["mcp", "--store"]).arg(store).output();
    Said::from(output.unwrap()).json_lines().swap_remove(0)
}
