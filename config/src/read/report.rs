//! The mistakes found so far.

use std::cell::RefCell;
use std::collections::BTreeMap;

use gpuwhy_model::text::printable;

use super::{Part, place};
use crate::Mistake;

/// More would scroll away, and the bound keeps the work on a wrong file small.
const MOST_LISTED: usize = 20;

/// Problems by offset and key. A repeat is dropped, so a value may be read twice.
#[derive(Default)]
pub(super) struct Report(RefCell<BTreeMap<(usize, String), Vec<String>>>);

impl Report {
    pub(super) fn add(&self, offset: usize, key: &str, problem: String) {
        if self.is_full() {
            return;
        }
        let mut found = self.0.borrow_mut();
        let problems = found.entry((offset, key.to_owned())).or_default();
        if !problems.contains(&problem) {
            problems.push(problem);
        }
    }

    pub(super) fn has(&self, offset: usize) -> bool {
        self.0.borrow().keys().any(|(at, _)| *at == offset)
    }

    pub(super) fn is_full(&self) -> bool {
        self.0.borrow().len() > MOST_LISTED
    }

    /// The mistakes in the order of `parts`, and whether some were left out.
    pub(super) fn finish(&self, parts: &[Part<'_>]) -> (Vec<Mistake>, bool) {
        let mut mistakes = Vec::new();
        for ((offset, key), problems) in self.0.take() {
            let (file, line) = place(parts, offset);
            mistakes.extend(problems.iter().map(|problem| Mistake {
                file: file.into(),
                line,
                key: printable(&key).into_owned(),
                problem: printable(problem).into_owned(),
            }));
        }
        let more = mistakes.len() > MOST_LISTED;
        mistakes.truncate(MOST_LISTED);
        (mistakes, more)
    }
}

#[cfg(test)]
mod tests {
    use crate::samples::mistakes;

    #[test]
    fn a_flood_of_mistakes_is_cut_and_says_so() {
        let keys: String = (0..50_000).map(|n| format!("key{n} = 1\n")).collect();
        let message = mistakes(&keys);
        assert_eq!(message.lines().count(), super::MOST_LISTED + 1);
        assert!(message.ends_with("\na.toml: there are more mistakes than these"));
    }

    #[test]
    fn long_text_is_clipped() {
        let long = "é".repeat(100_000);
        assert!(mistakes(&format!("[sources.'{long}']\ntype = '{long}'")).len() < 500);
    }
}
