//! The result of a query, for people, programs and spreadsheets.

use std::borrow::Cow;
use std::io::{self, Write};

use gpuwhy_model::text::printable;
use gpuwhy_store::sql::Table;
use serde::{Serialize, Serializer};
use serde_json::Value;

use crate::grid::{Grid, Side};

pub fn write_table(table: &Table, out: &mut impl Write) -> io::Result<()> {
    let side = |column: usize| match table.rows.iter().any(|row| row[column].is_number()) {
        true => Side::Right,
        false => Side::Left,
    };
    let columns = table.columns.iter().enumerate();
    let mut grid = Grid::new(columns.map(|(place, name)| (&**name, side(place))));
    for row in &table.rows {
        grid.push(row.iter().map(|value| match value {
            Value::Null => "NULL".into(),
            Value::String(text) => Cow::from(text),
            other => other.to_string().into(),
        }));
    }
    write!(out, "{grid}")
}

/// An object for each row, one a line.
pub fn write_json(table: &Table, out: &mut impl Write) -> io::Result<()> {
    struct Row<'a>(&'a [String], &'a [Value]);
    impl Serialize for Row<'_> {
        fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
            out.collect_map(self.0.iter().zip(self.1))
        }
    }
    let names = table.distinct_columns();
    (table.rows.iter()).try_for_each(|row| gpuwhy_sinks::write_json(&Row(&names, row), out))
}

/// A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first.
fn inert(text: &str) -> String {
    let text = printable(text);
    match text
        .trim_start()
        .starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
    {
        true => format!("'{text}"),
        false => text.into(),
    }
}

/// Text is always in quotes, since some spreadsheets also split at semicolons.
pub fn write_csv(table: &Table, out: &mut impl Write) -> io::Result<()> {
    let mut csv = csv::WriterBuilder::new();
    let mut csv = csv
        .quote_style(csv::QuoteStyle::NonNumeric)
        .from_writer(out);
    csv.write_record(table.columns.iter().map(|it| inert(it)))?;
    for row in &table.rows {
        csv.write_record(row.iter().map(|value| match value {
            Value::Null => String::new(),
            Value::String(text) => inert(text),
            other => other.to_string(),
        }))?;
    }
    csv.flush()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn shown(write: fn(&Table, &mut Vec<u8>) -> io::Result<()>) -> String {
        let rows = json!([["=1+1", -5], [" @x;=y", 0.5], ["\t\"a\"\n", null]]);
        let table = Table {
            columns: vec!["a".into(), "a".into()],
            rows: serde_json::from_value(rows).unwrap(),
            is_cut: false,
        };
        let mut out = Vec::new();
        write(&table, &mut out).unwrap();
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn no_cell_of_a_csv_is_a_formula_and_numbers_stay_numbers() {
        let expected = r#""a","a"
"'=1+1",-5
"' @x;=y",0.5
"\t""a""\n",""
"#;
        assert_eq!(shown(write_csv), expected);
    }

    #[test]
    fn json_keeps_every_value_as_it_is() {
        assert!(shown(write_json).starts_with("{\"a\":\"=1+1\",\"a:2\":-5}\n"));
    }

    #[test]
    fn a_table_has_one_line_for_each_row() {
        let expected = "a           a\n=1+1       -5\n @x;=y    0.5\n\\t\"a\"\\n  NULL\n";
        assert_eq!(shown(write_table), expected);
    }
}
