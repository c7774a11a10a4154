//! A source's `include` and `exclude`: which processes it takes.

use serde::Deserialize;

use crate::value::{AnyOf, Glob};

/// Met by a process that meets all of its conditions. It has at least one.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "Keys")]
pub struct Processes {
    /// The name of the process.
    pub comm: Option<AnyOf<Glob>>,
    /// Its real user, by name or by number.
    pub user: Option<AnyOf<String>>,
    /// The path of a cgroup that it is in or under.
    pub cgroup: Option<AnyOf<Glob>>,
}

#[derive(Deserialize)]
struct Keys {
    comm: Option<AnyOf<Glob>>,
    user: Option<AnyOf<String>>,
    cgroup: Option<AnyOf<Glob>>,
}

impl TryFrom<Keys> for Processes {
    type Error = &'static str;

    fn try_from(Keys { comm, user, cgroup }: Keys) -> Result<Self, Self::Error> {
        if comm.is_none() && user.is_none() && cgroup.is_none() {
            return Err(r#"has no condition; write one as in { comm = "python*" }"#);
        }
        if user
            .iter()
            .flat_map(|it| it.iter())
            .any(|it| it.is_empty() || it.contains(['*', '?']))
        {
            return Err(
                r#"`user` takes names and numbers, and no patterns, as in ["alice", "1000"]"#,
            );
        }
        if cgroup
            .iter()
            .flat_map(|it| it.iter())
            .any(|it| !it.can_match_path())
        {
            return Err(
                r#"a `cgroup` starts with `/` or `*` and has no `/` at its end, as in "/system.slice/gdm.service""#,
            );
        }
        Ok(Self { comm, user, cgroup })
    }
}

#[cfg(test)]
mod tests {
    use crate::samples::mistakes;

    #[test]
    fn conditions_that_no_process_could_meet_are_mistakes() {
        for (conditions, mistake) in [
            ("{}", "has no condition"),
            ("{ user = 'a*' }", "no patterns"),
            ("{ user = [] }", "is empty"),
            ("{ cgroup = 'system.slice' }", "starts with `/`"),
            ("{ cgroup = '/system.slice/' }", "at its end"),
            ("{ com = 'a' }", "did you mean `comm`?"),
        ] {
            let found = mistakes(&format!(
                "[sources.c]\ntype = 'cuda'\nexclude = {conditions}"
            ));
            assert!(
                found.starts_with("a.toml:3: sources.c.exclude") && found.contains(mistake),
                "{found}"
            );
        }
    }
}
