//! `gpuwhy query`

use std::path::PathBuf;
use std::time::Duration;

use gpuwhy_store::sql::{Limits, Refusal, caution};
use gpuwhy_views::query;

use super::output::print;
use super::scope::Misuse;
use crate::history::{History, Need};

/// Of a result, which is held in memory.
const MOST_BYTES: usize = 256 << 20;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Table,
    /// An object for each row, one a line
    Json,
    /// With no cell that a spreadsheet would run
    Csv,
}

#[derive(clap::Args)]
pub(crate) struct Query {
    /// One SELECT. `PRAGMA table_list` names the tables, and `PRAGMA table_info(chains)` the columns of one
    sql: String,
    /// A store, JSON Lines of records, or a capture [default: /var/lib/gpuwhy/history.db]
    #[arg(long, value_name = "PATH")]
    store: Option<PathBuf>,
    #[arg(long, default_value = "table")]
    format: Format,
    /// The same as --format json
    #[arg(long, conflicts_with = "format")]
    json: bool,
    /// The most rows
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,
    /// Stop the query after this long
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = super::positive_duration)]
    timeout: Duration,
}

impl Query {
    pub(crate) fn run(self) -> anyhow::Result<()> {
        let reader = History::open(self.store.as_deref(), Need::Everything)?.into_reader()?;
        let limits = Limits {
            time: self.timeout,
            rows: self.limit as usize,
            bytes: MOST_BYTES,
        };
        let table = reader
            .query(&self.sql, limits)
            .map_err(|refusal| match refusal {
                Refusal::NotReading | Refusal::Mistake(_) => Misuse(refusal.to_string()).into(),
                Refusal::TooSlow(_) => anyhow::anyhow!("{refusal}: narrow it, or raise --timeout"),
                Refusal::Failed(_) => refusal.into(),
            })?;
        let mut text = Vec::new();
        match if self.json { Format::Json } else { self.format } {
            Format::Table => query::write_table(&table, &mut text)?,
            Format::Json => query::write_json(&table, &mut text)?,
            Format::Csv => query::write_csv(&table, &mut text)?,
        }
        print(&text)?;
        if let Some(caution) = caution(&self.sql) {
            tracing::warn!("{caution}");
        }
        match (table.is_cut, table.rows.len()) {
            (true, rows) if rows == limits.rows => {
                tracing::warn!("there are more than these {rows} rows: raise --limit");
            }
            (true, rows) => tracing::warn!("the result is too large, and ends after {rows} rows"),
            (false, _) => {}
        }
        Ok(())
    }
}
