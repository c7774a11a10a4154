//! `[labels]`: what a site adds to every record.

use std::collections::BTreeMap;

use gpuwhy_model::Labels;

use crate::read::Table;

/// They are repeated in every record.
const MOST: usize = 32;
const MOST_BYTES: usize = 256;

pub(crate) fn read(root: &mut Table<'_>) -> Labels {
    let Some(labels) = root.optional::<BTreeMap<String, String>>("labels") else {
        return Labels::default();
    };
    let table = root.get("labels").and_then(|it| it.table("a table"));
    for (index, (name, node)) in table.iter().flat_map(Table::iter).enumerate() {
        let is_name = name.starts_with(|c: char| c.is_ascii_alphabetic())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if !is_name {
            node.report("a label's name is a letter, followed by letters, digits and `_`");
        } else if name.len() + node.as_str().map_or(0, str::len) > MOST_BYTES {
            node.report(format!(
                "a label's name and value may be {MOST_BYTES} bytes together"
            ));
        } else if index == MOST {
            node.report(format!("there may be {MOST} labels at most"));
        }
    }
    Labels(labels.into())
}

#[cfg(test)]
mod tests {
    use crate::samples::{mistakes, with_variables};

    #[test]
    fn a_label_can_come_from_a_variable() {
        let config = with_variables("[labels]\nrack = 'r${RACK}'", &[("RACK", "12")]).unwrap();
        assert_eq!(config.labels.0["rack"], "r12");
    }

    #[test]
    fn a_wrong_label_is_reported_at_its_line() {
        let many: String = (0..33).map(|n| format!("l{n} = 'a'\n")).collect();
        for (keys, mistake) in [
            ("rack = 12", "a.toml:2: labels.rack: expected"),
            ("'a b' = 'c'", "a.toml:2: labels.\"a b\": a label's name is"),
            (
                &format!("a = '{}'", "b".repeat(256)),
                "a.toml:2: labels.a: a label's name and",
            ),
            (&many, "a.toml:34: labels.l32: there may be 32"),
        ] {
            let found = mistakes(&format!("[labels]\n{keys}"));
            assert!(found.starts_with(mistake), "{found}");
        }
    }
}
