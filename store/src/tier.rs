//! The three sorts of row, and the times that each has.

use rusqlite::{Connection, OptionalExtension, params};

/// The rows of one age class, which are pruned from the old end.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Tier {
    Detail,
    Merged,
    Chains,
}

impl Tier {
    pub(crate) const ALL: [Self; 3] = [Self::Detail, Self::Merged, Self::Chains];

    /// As SQL, with the kind as `?1`.
    pub(crate) fn rows(self) -> &'static str {
        match self {
            Self::Detail => "entries WHERE merged = 0 AND kind = ?1",
            Self::Merged => "entries WHERE merged = 1 AND kind = ?1",
            Self::Chains => "chains WHERE ?1 = 'chain'",
        }
    }

    pub(crate) fn kinds(self, db: &Connection) -> rusqlite::Result<Vec<String>> {
        if self == Self::Chains {
            return Ok(vec!["chain".into()]);
        }
        let mut next =
            db.prepare_cached("SELECT min(kind) FROM entries WHERE merged = ? AND kind > ?")?;
        let mut kinds: Vec<String> = Vec::new();
        loop {
            let after = params![self == Self::Merged, kinds.last().map_or("", |it| it)];
            match next.query_row(after, |row| row.get(0))? {
                Some(kind) => kinds.push(kind),
                None => return Ok(kinds),
            }
        }
    }

    /// The time of a kind's row that has `skip` others before it, in the order of `ASC` or `DESC`.
    pub(crate) fn time(
        self,
        db: &Connection,
        kind: &str,
        order: &str,
        skip: i64,
    ) -> rusqlite::Result<Option<String>> {
        let rows = self.rows();
        let select = format!("SELECT time FROM {rows} ORDER BY time {order} LIMIT 1 OFFSET ?2");
        let mut select = db.prepare_cached(&select)?;
        (select.query_row(params![kind, skip], |row| row.get(0))).optional()
    }

    /// The same for each kind that has so many.
    pub(crate) fn times(
        self,
        db: &Connection,
        order: &str,
        skip: i64,
    ) -> rusqlite::Result<Vec<String>> {
        let kinds = self.kinds(db)?.into_iter();
        (kinds.filter_map(|kind| self.time(db, &kind, order, skip).transpose())).collect()
    }

    pub(crate) fn oldest(self, db: &Connection) -> rusqlite::Result<Option<String>> {
        Ok(self.times(db, "ASC", 0)?.into_iter().min())
    }
}

/// The times of the first and of the last record.
pub(crate) fn span(db: &Connection) -> rusqlite::Result<Option<(String, String)>> {
    let mut ends = Vec::new();
    for tier in Tier::ALL {
        ends.extend([tier.times(db, "ASC", 0)?, tier.times(db, "DESC", 0)?].concat());
    }
    Ok(ends.iter().min().cloned().zip(ends.into_iter().max()))
}
