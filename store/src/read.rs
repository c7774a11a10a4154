//! Reads a store as it is at one moment, and changes nothing.

use std::cell::RefCell;
use std::collections::HashMap;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use gpuwhy_model::{Body, Cause, Chain, Event, Id, Kind, Mono, Process, Stack, Timestamp};
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use rusqlite::{Connection, OpenFlags, OptionalExtension, Row, Rows, ToSql};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::figures::StackId;
use crate::header::{self, beside};
use crate::{Error, Filter, Problem, schema, tier};

/// The last word on an incident.
#[derive(Clone, Debug)]
pub struct Incident {
    pub id: Id,
    pub time: Timestamp,
    pub host: Arc<str>,
    pub labels: gpuwhy_model::Labels,
    pub chain: Chain,
    /// If it was open when its daemon was killed, about when that was.
    pub interrupted: Option<Timestamp>,
}

impl Incident {
    /// As far as it is known.
    pub fn end(&self) -> Timestamp {
        self.interrupted.unwrap_or(self.time)
    }

    /// Its chain, as it was published.
    pub fn event(&self) -> Event {
        Event {
            id: self.id,
            at: Mono::default(),
            time: self.time,
            host: self.host.clone(),
            labels: self.labels.clone(),
            body: Body::Chain(self.chain.clone().into()),
        }
    }
}

/// The incidents of one cause.
#[derive(Clone, Debug, PartialEq)]
pub struct Tally {
    pub cause: Cause,
    pub incidents: u64,
    pub lost_ms: u64,
}

/// What a record is about.
#[derive(Debug, Deserialize)]
pub struct Subject {
    pub host: Arc<str>,
    pub process: Option<Process>,
}

pub struct Entry<T> {
    pub time: Timestamp,
    pub subject: Rc<Subject>,
    pub body: T,
}

/// While it lives, the writer's log cannot be emptied. So drop it before waiting for a person.
pub struct Reader {
    pub(crate) db: Connection,
    path: PathBuf,
    stacks: RefCell<HashMap<StackId, Stack>>,
    subjects: RefCell<HashMap<i64, Rc<Subject>>>,
}

fn text<'a>(row: &'a Row<'_>, column: usize) -> Result<&'a str, Problem> {
    Ok(row.get_ref(column)?.as_str()?)
}

fn named<T: DeserializeOwned>(name: &str) -> serde_json::Result<T> {
    serde_json::from_value(name.into())
}

impl Reader {
    pub fn open(path: &Path) -> Result<Self, Error> {
        let open = || {
            header::check(path)?;
            let real = path.canonicalize()?;
            // Without a log there is no writer. SQLite would make one, and fail where it may not write.
            let is_at_rest = !beside(&real, "-wal").exists();
            let name = percent_encode(real.as_os_str().as_bytes(), NON_ALPHANUMERIC);
            let db = Connection::open_with_flags(
                format!("file:{name}?immutable={}", u8::from(is_at_rest)),
                OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI,
            )?;
            let version = (db
                .execute_batch("PRAGMA temp_store = MEMORY; BEGIN")
                .and_then(|()| schema::version(&db)))
            .map_err(|error| match error.sqlite_error_code() {
                Some(rusqlite::ErrorCode::CannotOpen) => Problem::LogOutOfReach,
                _ => error.into(),
            });
            schema::check_version(version?)?;
            Ok(db)
        };
        Ok(Self {
            db: open().map_err(|problem: Problem| problem.of(path))?,
            path: path.into(),
            stacks: RefCell::default(),
            subjects: RefCell::default(),
        })
    }

    fn select(
        &self,
        sql: &str,
        parameters: Vec<Box<dyn ToSql>>,
        mut take: impl FnMut(&Row<'_>) -> Result<(), Problem>,
    ) -> Result<(), Error> {
        let mut each = |mut rows: Rows<'_>| {
            while let Some(row) = rows.next()? {
                take(row)?;
            }
            Ok(())
        };
        let run = || {
            each(
                self.db
                    .prepare(sql)?
                    .query(rusqlite::params_from_iter(parameters))?,
            )
        };
        run().map_err(|problem: Problem| problem.of(&self.path))
    }

    fn chains(&self, rows: &str, parameters: Vec<Box<dyn ToSql>>) -> Result<Vec<Incident>, Error> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Stacks {
            links: Vec<Reference>,
            threads: Vec<Reference>,
        }
        #[derive(Deserialize)]
        struct Reference {
            stack_id: Option<StackId>,
        }
        let mut found = Vec::new();
        let sql = format!("SELECT id, time, host, labels, interrupted, body {rows}");
        self.select(&sql, parameters, |row| {
            let mut chain: Chain = serde_json::from_str(text(row, 5)?)?;
            let Stacks { links, threads } = serde_json::from_str(text(row, 5)?)?;
            let places = chain.links.iter_mut().chain(&mut chain.threads);
            for (link, reference) in places.zip(links.iter().chain(&threads)) {
                if let Some(id) = reference.stack_id {
                    link.stack = self.stack(id).map_err(|error| error.problem)?;
                }
            }
            let interrupted = row.get_ref(4)?.as_str_or_null()?;
            found.push(Incident {
                id: named(text(row, 0)?)?,
                time: text(row, 1)?.parse()?,
                host: text(row, 2)?.into(),
                labels: serde_json::from_str(text(row, 3)?)?,
                interrupted: interrupted.map(str::parse).transpose()?,
                chain,
            });
            Ok(())
        })?;
        Ok(found)
    }

    /// Those that lost most time come first.
    pub fn incidents(&self, filter: &Filter, most: Option<u32>) -> Result<Vec<Incident>, Error> {
        let (rows, most) = (Filter::incidents(), most.map_or(-1, i64::from));
        let rows = format!("{rows} ORDER BY lost_ms DESC, time DESC LIMIT {most}");
        self.chains(&rows, filter.parameters())
    }

    /// The latest first, of those that lost no time that could be measured, such as crashes. Ranking by
    /// time puts them last.
    pub fn timeless(&self, filter: &Filter, most: u32) -> Result<Vec<Incident>, Error> {
        let rows = Filter::incidents();
        let rows = format!("{rows} AND lost_ms = 0 ORDER BY time DESC LIMIT {most}");
        self.chains(&rows, filter.parameters())
    }

    /// The latest first, of those that go on as far as it knows. Their time lost is an early figure.
    pub fn open_incidents(&self, filter: &Filter, most: u32) -> Result<Vec<Incident>, Error> {
        let rows = Filter::incidents();
        let rows = format!(
            "{rows} AND state = 'open' AND interrupted IS NULL ORDER BY time DESC LIMIT {most}"
        );
        self.chains(&rows, filter.parameters())
    }

    /// The times of its first and of its last record.
    pub fn span(&self) -> Result<Option<(Timestamp, Timestamp)>, Error> {
        let find = || {
            let span = tier::span(&self.db)?;
            span.map(|(first, last)| Ok((first.parse()?, last.parse()?)))
                .transpose()
        };
        find().map_err(|problem: Problem| problem.of(&self.path))
    }

    /// Whether any record, of any time, is of a process that the filter wants.
    pub fn knows(&self, filter: &Filter) -> Result<bool, Error> {
        let (wanted, mut is_known) = (Filter::PROCESS, false);
        let sql = format!(
            "SELECT 1 FROM subjects WHERE {wanted} UNION ALL SELECT 1 FROM chains WHERE latest AND {wanted} LIMIT 1"
        );
        self.select(&sql, filter.parameters(), |_| {
            is_known = true;
            Ok(())
        })?;
        Ok(is_known)
    }

    /// Up to two whose id starts like this.
    pub fn incidents_named(&self, start: &str) -> Result<Vec<Incident>, Error> {
        let rows =
            "FROM chains WHERE incident >= ?1 AND incident < ?1 || 'g' AND latest = 1 LIMIT 2";
        self.chains(rows, vec![Box::new(start.to_lowercase())])
    }

    /// All the incidents by cause, the most time first.
    pub fn tallies(&self, filter: &Filter) -> Result<Vec<Tally>, Error> {
        let (rows, mut tallies) = (Filter::incidents(), Vec::new());
        let sql = format!(
            "SELECT cause, count(*), total(lost_ms) {rows} GROUP BY cause ORDER BY 3 DESC, 2 DESC, 1"
        );
        self.select(&sql, filter.parameters(), |row| {
            tallies.push(Tally {
                cause: named(text(row, 0)?).unwrap_or_default(),
                incidents: row.get::<_, i64>(1)? as u64,
                lost_ms: row.get::<_, f64>(2)? as u64,
            });
            Ok(())
        })?;
        Ok(tallies)
    }

    /// The records of one kind but `chain`: the merged ones in order of time, and then the others.
    pub fn each<T: DeserializeOwned>(
        &self,
        kind: Kind,
        filter: &Filter,
        take: impl FnMut(Entry<T>),
    ) -> Result<(), Error> {
        self.each_with(kind, filter, None, take)
    }

    /// The same, of those whose body has this text in this field.
    pub fn each_with<T: DeserializeOwned>(
        &self,
        kind: Kind,
        filter: &Filter,
        field: Option<(&str, &str)>,
        mut take: impl FnMut(Entry<T>),
    ) -> Result<(), Error> {
        let wanted = field.map_or(String::new(), |(key, value)| {
            format!("\"{key}\":\"{value}\"")
        });
        let subjects = match filter.is_narrow() {
            true => format!(
                "subject IN (SELECT id FROM subjects WHERE {})",
                Filter::PROCESS
            ),
            false => "?5 IS NULL".into(),
        };
        for is_merged in [true, false] {
            let sql = format!(
                "SELECT time, subject, body FROM entries WHERE merged = {is_merged} AND kind = '{kind}'
                    AND time BETWEEN ?1 AND ?2 AND {subjects} ORDER BY time"
            );
            self.select(&sql, filter.parameters(), |row| {
                if !text(row, 2)?.contains(&wanted) {
                    return Ok(());
                }
                take(Entry {
                    time: text(row, 0)?.parse()?,
                    subject: self.subject(row.get(1)?)?,
                    body: serde_json::from_str(text(row, 2)?)?,
                });
                Ok(())
            })?;
        }
        Ok(())
    }

    fn interned<T: DeserializeOwned>(&self, table: &str, id: i64) -> Result<T, Problem> {
        let mut select =
            (self.db).prepare_cached(&format!("SELECT body FROM {table} WHERE id = ?"))?;
        let body: Option<String> = select.query_row([id], |row| row.get(0)).optional()?;
        let body = body.ok_or_else(|| Problem::Damaged(format!("`{table}` lacks row {id}")))?;
        Ok(serde_json::from_str(&body)?)
    }

    fn subject(&self, id: i64) -> Result<Rc<Subject>, Problem> {
        if let Some(known) = self.subjects.borrow().get(&id) {
            return Ok(known.clone());
        }
        let subject: Rc<Subject> = self.interned("subjects", id)?;
        self.subjects.borrow_mut().insert(id, subject.clone());
        Ok(subject)
    }

    pub fn stack(&self, id: StackId) -> Result<Stack, Error> {
        if let Some(known) = self.stacks.borrow().get(&id) {
            return Ok(known.clone());
        }
        let stack: Stack = (self.interned("stacks", id.0)).map_err(|it| it.of(&self.path))?;
        self.stacks.borrow_mut().insert(id, stack.clone());
        Ok(stack)
    }
}
