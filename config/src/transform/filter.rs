//! `type = "filter"`

use gpuwhy_model::{Api, Cause, Kind, Pid, Severity, Symptom};
use serde::Deserialize;

use crate::value::{AnyOf, Glob};

/// Passes the events that meet `include` and do not meet `exclude`. It has at least one of them.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "FilterKeys")]
pub struct Filter {
    /// An event is dropped if it fails any of these.
    pub include: Option<Conditions>,
    /// An event is dropped if it meets all of these.
    pub exclude: Option<Conditions>,
}

/// A condition on a field that an event's kind does not have is neither met nor failed.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct Conditions {
    /// The kind of record.
    pub kinds: Option<AnyOf<Kind>>,
    /// The name of the process.
    pub comm: Option<AnyOf<Glob>>,
    /// The id of the process.
    pub pid: Option<AnyOf<Pid>>,
    /// The job of the process. One that is in no job fails this.
    pub job: Option<AnyOf<Glob>>,
    /// The layer of a CUDA call, or of an account of memory.
    pub api: Option<AnyOf<Api>>,
    /// The name of a CUDA function.
    pub function: Option<AnyOf<Glob>>,
    /// The symptom of a chain.
    pub symptom: Option<AnyOf<Symptom>>,
    /// The cause of a chain.
    pub cause: Option<AnyOf<Cause>>,
    /// Met by a chain of this severity or a higher one.
    pub min_severity: Option<Severity>,
}

#[derive(Deserialize)]
struct FilterKeys {
    include: Option<Conditions>,
    exclude: Option<Conditions>,
}

impl TryFrom<FilterKeys> for Filter {
    type Error = String;

    fn try_from(FilterKeys { include, exclude }: FilterKeys) -> Result<Self, String> {
        const EXAMPLE: &str = r#"{ comm = "python*" }"#;
        if include.is_none() && exclude.is_none() {
            return Err(format!(
                "a filter needs `include` or `exclude`, as in include = {EXAMPLE}"
            ));
        }
        for (key, conditions) in [("include", &include), ("exclude", &exclude)] {
            if *conditions == Some(Conditions::default()) {
                return Err(format!(
                    "`{key}` has no condition; write one as in {EXAMPLE}"
                ));
            }
        }
        if exclude
            .as_ref()
            .is_some_and(Conditions::is_beyond_any_event)
        {
            return Err("no event can meet all the conditions of `exclude`, since no kind of record has all those fields; use one filter for each".into());
        }
        Ok(Self { include, exclude })
    }
}

impl Conditions {
    fn is_beyond_any_event(&self) -> bool {
        let of_calls = self.api.is_some() || self.function.is_some();
        let of_chains =
            self.symptom.is_some() || self.cause.is_some() || self.min_severity.is_some();
        let of_processes = self.comm.is_some() || self.pid.is_some() || self.job.is_some();
        let has_fields = |kind: &Kind| match kind {
            Kind::CudaCall | Kind::CudaCalls => !of_chains,
            Kind::Chain => !of_calls,
            Kind::GpuMemory | Kind::Profile => !(self.function.is_some() || of_chains),
            Kind::ThreadTime
            | Kind::ProcessEvent
            | Kind::GpuProcess
            | Kind::JobHealth
            | Kind::Collectives
            | Kind::Annotation => !(of_calls || of_chains),
            Kind::Host | Kind::Internal | Kind::Gpu => !(of_calls || of_chains || of_processes),
        };
        match &self.kinds {
            Some(kinds) => !kinds.iter().any(has_fields),
            None => of_calls && of_chains,
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::samples::{mistakes, with, with_variables};

    fn filter(keys: &str) -> String {
        format!("[transforms.f]\ntype = 'filter'\ninputs = ['host']\n{keys}")
    }

    #[test]
    fn one_value_is_a_list_of_one() {
        let listed = filter("include = { kinds = ['chain'], comm = ['a*'], pid = [7] }");
        for pid in ["7", "'${PID}'", "['${PID}']"] {
            let keys = format!("include = {{ kinds = 'chain', comm = 'a*', pid = {pid} }}");
            assert_eq!(
                with_variables(&filter(&keys), &[("PID", "7")]).unwrap(),
                with(&listed).unwrap()
            );
        }
    }

    #[test]
    fn a_filter_that_could_do_nothing_is_one_mistake() {
        for (keys, start) in [
            ("", "1: transforms.f: a filter needs `include` or"),
            ("exclude = {}", "1: transforms.f: `exclude` has no cond"),
            (
                "include.comm = []",
                "4: transforms.f.include.comm: is empty",
            ),
            ("include.comm = ''", "4: transforms.f.include.comm: a patt"),
            (
                "include.pid = -1",
                "4: transforms.f.include.pid: expected a whole number from 0",
            ),
            (
                "include.kind = 'host'",
                "4: transforms.f.include.kind: unknown key; did you mean `kinds`?",
            ),
            (
                "include.cause = 'devise'",
                "4: transforms.f.include.cause: unknown value `devise`; did you mean `device`?",
            ),
            (
                "include.api = ['cuda']",
                "4: transforms.f.include.api: unknown value",
            ),
            ("exlcude.pid = 1", "4: transforms.f.exlcude: unknown table"),
            (
                "exclude = { api = 'driver', cause = 'device' }",
                "1: transforms.f: no event can meet",
            ),
            (
                "exclude = { kinds = 'host', comm = 'a' }",
                "1: transforms.f: no event can meet",
            ),
        ] {
            let found = mistakes(&filter(keys));
            assert!(found.starts_with(&format!("a.toml:{start}")), "{found}");
            assert!(!found.contains('\n'), "{found}");
        }
    }
}
