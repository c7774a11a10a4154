//! Reads TOML into serde types, and gathers every mistake with its line and key.

mod de;
mod failure;
mod merge;
mod node;
mod redact;
mod report;
mod syntax;
mod table;
#[cfg(test)]
mod tests;
mod variables;

use std::path::Path;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

pub(crate) use de::OneOrMore;
use merge::Merged;
pub(crate) use node::Node;
use report::Report;
pub(crate) use table::Table;
pub(crate) use variables::Environment;
use variables::Expansions;

use crate::Error;
use crate::load::line_at;

/// One file of a config, and its text.
pub(crate) type Part<'a> = (&'a Path, &'a str);

/// Gives `read` the top-level table. What it returns is kept only if nothing was reported.
pub(crate) fn document<T>(
    parts: &[Part<'_>],
    whole: &Path,
    environment: Environment<'_>,
    read: fn(Table<'_>) -> T,
) -> Result<T, Error> {
    let without_mark = parts
        .iter()
        .map(|&(file, text)| (file, text.trim_start_matches('\u{feff}')));
    let parts: Vec<_> = without_mark.collect();
    let (mut merged, mut start, report) = (Merged::default(), 0, Report::default());
    let invalid = |(mistakes, more)| Error::Invalid {
        file: whole.to_owned(),
        mistakes,
        more,
    };
    for &(file, text) in &parts {
        let table = parse(text, &report).ok_or_else(|| invalid(report.finish(&[(file, text)])))?;
        merged.add(table, start);
        start += text.len() + 1;
    }
    for repeat in merged.repeats {
        let (file, line) = place(&parts, repeat.first_offset);
        let problem = format!(
            "this is also set at {}:{line}; keep one of the two",
            file.display()
        );
        report.add(repeat.offset, &repeat.key, problem);
    }
    let value = Spanned::new(0..start, DeValue::Table(merged.table));
    let unexpanded = Expansions::new();
    let expansions = variables::expand_all(&Node::root(&value, &report, &unexpanded), environment);
    let value = Node::root(&value, &report, &expansions)
        .table("a table")
        .map(read);
    let found = report.finish(&parts);
    value
        .filter(|_| found.0.is_empty())
        .ok_or_else(|| invalid(found))
}

fn parse<'a>(text: &'a str, report: &Report) -> Option<DeTable<'a>> {
    let (table, errors) = DeTable::parse_recoverable(text);
    // What follows a syntax error is the parser's guess, and would give mistakes that are not there.
    let first = errors
        .iter()
        .min_by_key(|error| error.span().map_or(usize::MAX, |span| span.start));
    let Some(error) = first else {
        return Some(table.into_inner());
    };
    let value = Spanned::new(table.span(), DeValue::Table(table.into_inner()));
    syntax::report(
        error,
        text,
        &Node::root(&value, report, &Expansions::new()),
        report,
    );
    None
}

/// The file and the line of an offset.
fn place<'a>(parts: &[Part<'a>], mut offset: usize) -> (&'a Path, usize) {
    for &(file, text) in parts {
        match offset.checked_sub(text.len() + 1) {
            Some(rest) => offset = rest,
            None => return (file, line_at(text.as_bytes(), offset)),
        }
    }
    (parts.last().map_or(Path::new(""), |&(file, _)| file), 1)
}
