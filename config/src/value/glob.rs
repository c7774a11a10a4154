//! `python*`, `cuMemcpy?to?`.

use serde::Deserialize;

/// A pattern for a whole name, in which `*` is any run of characters and `?` any one.
///
/// Brackets stand for themselves, since names such as Slurm's and PBS's job arrays have them.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Glob(String);

impl TryFrom<String> for Glob {
    type Error = &'static str;

    fn try_from(pattern: String) -> Result<Self, Self::Error> {
        if pattern.is_empty() {
            return Err(r#"a pattern cannot be empty; "*" matches any name"#);
        }
        Ok(Self(pattern))
    }
}

impl Glob {
    /// Whether an absolute path without a `/` at its end could match.
    pub(crate) fn can_match_path(&self) -> bool {
        self.0.starts_with(['/', '*']) && (self.0 == "/" || !self.0.ends_with('/'))
    }

    /// Goes back only to the latest `*`, so no name that a job picks can make it slow.
    pub fn matches(&self, name: &str) -> bool {
        let (mut pattern, mut name) = (self.0.chars(), name.chars());
        let mut retry = None;
        loop {
            let wanted = pattern.next();
            if wanted == Some('*') {
                retry = Some((pattern.clone(), name.clone()));
                continue;
            }
            match (wanted, name.next(), &mut retry) {
                (None, None, _) => return true,
                (Some(wanted), Some(found), _) if wanted == '?' || wanted == found => {}
                (_, Some(_), Some((after_star, rest))) => {
                    rest.next();
                    (pattern, name) = (after_star.clone(), rest.clone());
                }
                _ => return false,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_covers_the_whole_name() {
        for (pattern, name, matches) in [
            ("python", "python", true),
            ("python", "python3", false),
            ("python", "Python", false),
            ("thon*", "python", false),
            ("python*", "python", true),
            ("*", "", true),
            ("?", "", false),
            ("?", "é", true),
            ("cu*Async", "cuMemAsyAsync", true),
            ("*a*b", "abab_", false),
            ("a**b*?", "a_bb", true),
            ("pbs:7[*]", "pbs:7[12]", true),
        ] {
            let glob = Glob(pattern.into());
            assert_eq!(glob.matches(name), matches, "{pattern} {name}");
        }
    }

    #[test]
    fn many_stars_do_not_take_exponential_time() {
        assert!(!Glob("*a".repeat(100) + "b").matches(&"a".repeat(1000)));
    }
}
