//! One statement from someone who may only read, within limits on time, rows and memory.

use std::collections::HashSet;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use gpuwhy_model::text;
use rusqlite::ErrorCode;
use rusqlite::hooks::{AuthAction, AuthContext, Authorization};
use rusqlite::limits::Limit;
use rusqlite::types::ValueRef;
use serde_json::Value;

use crate::Reader;

const LONGEST_VALUE: i32 = 16 << 20;
const MOST_MEMORY: i64 = 1 << 30;

#[derive(Clone, Copy)]
pub struct Limits {
    pub time: Duration,
    pub rows: usize,
    /// Of all the values together.
    pub bytes: usize,
}

#[derive(Debug, PartialEq)]
pub struct Table {
    pub columns: Vec<String>,
    /// Null, numbers and text. A blob is in hexadecimal.
    pub rows: Vec<Vec<Value>>,
    /// Whether there were more rows than the limits allow.
    pub is_cut: bool,
}

impl Table {
    /// For keys: columns of one name become `name`, `name:2` and so on.
    pub fn distinct_columns(&self) -> Vec<String> {
        let mut taken = HashSet::new();
        let distinct = |name: &String| {
            let others = (2..).map(|it| format!("{name}:{it}"));
            [name.clone()]
                .into_iter()
                .chain(others)
                .find(|it| taken.insert(it.clone()))
        };
        self.columns.iter().filter_map(distinct).collect()
    }
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("the store is read-only: give one SELECT")]
    NotReading,
    #[error("the query was stopped after {}", text::duration(*.0))]
    TooSlow(Duration),
    /// The statement is at fault.
    #[error("{0}")]
    Mistake(String),
    #[error("the query failed: {0}")]
    Failed(String),
}

/// What is likely to be wrong with a statement that runs.
pub fn caution(sql: &str) -> Option<&'static str> {
    sql.to_lowercase().contains("datetime(").then_some(
        "datetime() puts a space where the store's times have a T, so the two do not compare: use strftime('%FT%T', ...)",
    )
}

fn allow_reading(context: AuthContext<'_>) -> Authorization {
    let only_reads = match context.action {
        AuthAction::Select | AuthAction::Read { .. } => true,
        AuthAction::Recursive | AuthAction::Function { .. } => true,
        AuthAction::Pragma {
            pragma_name,
            pragma_value,
        } => match &*pragma_name.to_lowercase() {
            "table_info" | "table_xinfo" | "table_list" => true,
            "user_version" | "journal_mode" | "integrity_check" | "quick_check" => {
                pragma_value.is_none()
            }
            _ => false,
        },
        _ => false,
    };
    match only_reads {
        true => Authorization::Allow,
        false => Authorization::Deny,
    }
}

fn value(found: ValueRef<'_>) -> Value {
    match found {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(number) => number.into(),
        ValueRef::Real(number) => number.into(),
        ValueRef::Text(bytes) => String::from_utf8_lossy(bytes).into(),
        ValueRef::Blob(bytes) => {
            String::from_iter(bytes.iter().map(|it| format!("{it:02x}"))).into()
        }
    }
}

impl Reader {
    pub fn query(self, sql: &str, limits: Limits) -> Result<Table, Refusal> {
        // SQLite looks at the clock only between its instructions, and one of them can take long.
        let (sql, (sender, outcome)) = (sql.to_owned(), mpsc::channel());
        let mut db = self.db;
        std::thread::spawn(move || sender.send(run(&mut db, &sql, limits)));
        let Ok(outcome) = outcome.recv_timeout(limits.time + Duration::from_secs(1)) else {
            return Err(Refusal::TooSlow(limits.time));
        };
        let words = |error: rusqlite::Error| match error {
            rusqlite::Error::SqlInputError { msg, .. } => text::clip(&msg, 500),
            other => text::clip(&other.to_string(), 500),
        };
        let table = outcome.map_err(|error| match (error.sqlite_error_code(), error) {
            (Some(ErrorCode::OperationInterrupted), _) => Refusal::TooSlow(limits.time),
            (Some(ErrorCode::AuthorizationForStatementDenied | ErrorCode::ReadOnly), _)
            | (_, rusqlite::Error::MultipleStatement) => Refusal::NotReading,
            (Some(ErrorCode::Unknown) | None, error) => Refusal::Mistake(words(error)),
            (_, error) => Refusal::Failed(words(error)),
        })?;
        table.ok_or(Refusal::NotReading)
    }
}

fn run(
    db: &mut rusqlite::Connection,
    sql: &str,
    limits: Limits,
) -> rusqlite::Result<Option<Table>> {
    let end = Instant::now() + limits.time;
    db.pragma(None, "hard_heap_limit", MOST_MEMORY, |_| Ok(()))?;
    db.set_limit(Limit::SQLITE_LIMIT_LENGTH, LONGEST_VALUE)?;
    db.set_limit(Limit::SQLITE_LIMIT_ATTACHED, 0)?;
    db.progress_handler(1000, Some(move || Instant::now() > end))?;
    db.authorizer(Some(allow_reading))?;
    let mut statement = db.prepare(sql)?;
    if !statement.readonly() || statement.column_count() == 0 {
        return Ok(None);
    }
    let mut table = Table {
        columns: statement.column_names().map(Into::into).collect(),
        rows: Vec::new(),
        is_cut: false,
    };
    let (mut rows, mut bytes) = (statement.query([])?, 0);
    while let Some(row) = rows.next()? {
        table.is_cut = table.rows.len() >= limits.rows || bytes >= limits.bytes;
        if table.is_cut {
            break;
        }
        let values = (0..table.columns.len()).map(|it| row.get_ref(it).map(value));
        let values = values.collect::<Result<Vec<_>, _>>()?;
        let sizes = values.iter().map(|it| 8 + it.as_str().map_or(0, str::len));
        bytes += sizes.sum::<usize>();
        table.rows.push(values);
    }
    Ok(Some(table))
}
