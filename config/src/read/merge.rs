//! Makes one document of a directory's files. Offsets count on from one file to the next.

use toml::Spanned;
use toml::de::{DeTable, DeValue};

/// Top-level tables are joined. Anything else may be in one file only.
#[derive(Default)]
pub(super) struct Merged<'a> {
    pub table: DeTable<'a>,
    pub repeats: Vec<Repeat>,
}

pub(super) struct Repeat {
    pub key: String,
    pub offset: usize,
    pub first_offset: usize,
}

impl<'a> Merged<'a> {
    pub(super) fn add(&mut self, file: DeTable<'a>, start: usize) {
        for (name, value) in shift_table(file, start) {
            let known = self.table.get_mut(&name).map(Spanned::get_mut);
            match (known, value.get_ref()) {
                (Some(DeValue::Table(known)), DeValue::Table(more)) => {
                    let prefix = format!("{}.", name.get_ref());
                    for entry in more.clone() {
                        self.repeats.extend(insert(known, entry, &prefix));
                    }
                }
                _ => self
                    .repeats
                    .extend(insert(&mut self.table, (name, value), "")),
            }
        }
    }
}

type Entry<'a> = <DeTable<'a> as IntoIterator>::Item;

fn insert<'a>(table: &mut DeTable<'a>, (name, value): Entry<'a>, prefix: &str) -> Option<Repeat> {
    let Some((first, _)) = table.get_key_value(&name) else {
        table.insert(name, value);
        return None;
    };
    Some(Repeat {
        key: format!("{prefix}{}", crate::error::clipped(name.get_ref())),
        offset: name.span().start,
        first_offset: first.span().start,
    })
}

fn shift<T>(item: Spanned<T>, by: usize, inner: impl FnOnce(T) -> T) -> Spanned<T> {
    let span = item.span();
    Spanned::new(span.start + by..span.end + by, inner(item.into_inner()))
}

fn shift_table(table: DeTable<'_>, by: usize) -> DeTable<'_> {
    let entries = table.into_iter();
    entries
        .map(|(name, value)| (shift(name, by, |it| it), shift_value(value, by)))
        .collect()
}

fn shift_value(value: Spanned<DeValue<'_>>, by: usize) -> Spanned<DeValue<'_>> {
    shift(value, by, |value| match value {
        DeValue::Table(table) => DeValue::Table(shift_table(table, by)),
        DeValue::Array(items) => {
            DeValue::Array(items.into_iter().map(|it| shift_value(it, by)).collect())
        }
        other => other,
    })
}
