//! The report, for people.

use std::fmt;

use super::{Finding, Report, Status};

fn lines<'a>(
    out: &mut fmt::Formatter<'_>,
    findings: impl IntoIterator<Item = &'a Finding>,
) -> fmt::Result {
    for finding in findings {
        let status = match finding.status {
            Status::Ok => "ok",
            Status::Warning => "warning",
            Status::Failed => "FAILED",
        };
        writeln!(out, "  {status:<8} {}: {}", finding.name, finding.detail)?;
        if let Some(fix) = &finding.fix {
            writeln!(out, "           Fix: {fix}")?;
        }
    }
    Ok(())
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "Host {}", self.host)?;
        lines(out, &self.checks)?;
        for process in &self.processes {
            writeln!(out, "\nProcess {} ({})", process.comm, process.pid)?;
            lines(out, process.findings())?;
        }
        if !self.sinks.is_empty() {
            writeln!(out, "\nSinks")?;
        }
        lines(out, &self.sinks)
    }
}
