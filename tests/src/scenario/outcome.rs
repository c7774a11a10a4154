//! The right answer to a scenario, and how the daemon's compares.

use serde_json::Value;

use crate::Run;

#[derive(Default)]
pub struct Truth {
    /// Any of them will do. A healthy job has none.
    pub symptoms: &'static [&'static str],
    pub cause: &'static str,
    /// Its name, which nothing else in the run has but its like.
    pub culprit: Option<&'static str>,
    /// What the chain must mention, such as a function on a stack.
    pub evidence: Vec<&'static str>,
    /// A second, smaller fault.
    pub other_cause: Option<&'static str>,
    /// Whether it is about the chains of `straggler`, which must name the stage's job among its peers.
    pub is_of_job: bool,
}

impl Truth {
    pub(super) const HEALTHY: Self = Self::of(&[], "");

    pub(super) const fn of(symptoms: &'static [&'static str], cause: &'static str) -> Self {
        Self {
            symptoms,
            cause,
            culprit: None,
            evidence: Vec::new(),
            other_cause: None,
            is_of_job: false,
        }
    }

    pub(super) fn slowdown(cause: &'static str) -> Self {
        Self::of(&["slowdown", "stall"], cause)
    }

    pub(super) fn of_job(self) -> Self {
        Self {
            is_of_job: true,
            ..self
        }
    }

    /// Whether the record is a chain above `info` of the sort that is judged.
    pub(super) fn is_alarm(&self, chain: &Value, pid: u32) -> bool {
        let is_about = match chain.get("ranks") {
            Some(_) => self.is_of_job || !self.is_fault(),
            None => !self.is_of_job && chain["process"]["pid"] == pid,
        };
        is_about && chain["severity"] != "info"
    }

    pub(super) fn by(self, culprit: &'static str) -> Self {
        Self {
            culprit: Some(culprit),
            ..self
        }
    }

    pub(super) fn showing(mut self, text: &'static str) -> Self {
        self.evidence.push(text);
        self
    }

    pub fn is_fault(&self) -> bool {
        !self.symptoms.is_empty()
    }

    /// Whether it is a slowdown or a stall, which has a time to detect.
    pub fn is_timed(&self) -> bool {
        self.symptoms.contains(&"slowdown")
    }
}

pub struct Outcome {
    pub truth: Truth,
    pub pid: u32,
    /// Its records are all chains.
    pub run: Run,
    /// For each, the seconds from the onset until it was in the daemon's file.
    pub(super) arrivals: Vec<f64>,
    pub(super) planted_loss: Option<f64>,
    /// What was drawn and done.
    pub script: String,
}

impl Outcome {
    /// The job's chains above `info`.
    pub fn alarms(&self) -> impl Iterator<Item = &Value> {
        self.run
            .records
            .iter()
            .filter(|it| self.truth.is_alarm(it, self.pid))
    }

    fn has_symptom(&self, chain: &Value) -> bool {
        self.truth.symptoms.iter().any(|&it| chain["symptom"] == it)
    }

    /// The closing chain of the incident with the right symptom that lost the most, or else of any.
    pub fn verdict(&self) -> Option<&Value> {
        let closed = self.alarms().filter(|it| it["state"] == "closed");
        closed.max_by_key(|it| (self.has_symptom(it), it["lost_ms"].as_u64()))
    }

    /// The verdict's cause, or `none` without an alarm, or `other symptom`.
    pub fn cause(&self) -> &str {
        match self.verdict() {
            Some(_) if self.alarms().any(|it| it["process"]["pid"] != self.pid) => "other rank",
            Some(it) if self.has_symptom(it) => it["cause"].as_str().unwrap(),
            Some(_) => "other symptom",
            None => "none",
        }
    }

    pub fn has_right_cause(&self) -> bool {
        let others = self.verdict().and_then(|it| it["other_causes"].as_array());
        let is_listed = |cause| others.into_iter().flatten().any(|it| it["cause"] == cause);
        self.cause() == self.truth.cause && self.truth.other_cause.is_none_or(is_listed)
    }

    /// Whether the first alarm, which is the one that wakes somebody, had the right cause too.
    pub fn was_right_at_once(&self) -> bool {
        self.alarms()
            .next()
            .is_some_and(|it| it["cause"] == self.truth.cause)
    }

    /// `None` if the fault has no culprit.
    pub fn has_right_culprit(&self) -> Option<bool> {
        let name = self.truth.culprit?;
        Some(
            self.verdict()
                .is_some_and(|it| it["culprit"]["comm"] == name),
        )
    }

    pub fn has_evidence(&self) -> Option<bool> {
        let text = self.verdict().map(Value::to_string).unwrap_or_default();
        let evidence = &self.truth.evidence;
        (!evidence.is_empty()).then(|| evidence.iter().all(|it| text.contains(it)))
    }

    /// Until an alarm with the right cause had been written.
    pub fn seconds_to_detect(&self) -> Option<f64> {
        let is_it =
            |it: &Value| self.truth.is_alarm(it, self.pid) && it["cause"] == self.truth.cause;
        self.arrivals
            .get(self.run.records.iter().position(is_it)?)
            .copied()
    }

    /// `lost_ms` as a multiple of what the job's own steps show, where it has a baseline.
    pub fn loss_ratio(&self) -> Option<f64> {
        let verdict = self.verdict().filter(|_| {
            self.truth.is_timed() || self.truth.symptoms == ["hang"] || self.truth.is_of_job
        })?;
        let ranks = verdict["ranks"]["count"].as_f64().unwrap_or(1.0);
        Some(verdict["lost_ms"].as_f64()? / ranks / 1e3 / self.planted_loss?)
    }
}
