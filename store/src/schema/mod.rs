//! The tables, and the way from each version of them to the next.

use gpuwhy_model::Timestamp;
use rusqlite::Connection;

use crate::Problem;

/// `gpuw` in ASCII.
pub(crate) const APPLICATION_ID: u32 = 0x6770_7577;

/// The Nth takes a store to version N. One that has been released never changes.
pub(crate) const MIGRATIONS: &[&str] = &[include_str!("v1.sql")];

pub(crate) fn check_version(found: u32) -> Result<(), Problem> {
    let known = MIGRATIONS.len() as u32;
    match found > known {
        true => Err(Problem::Newer { found, known }),
        false => Ok(()),
    }
}

pub(crate) fn version(db: &Connection) -> rusqlite::Result<u32> {
    db.pragma_query_value(None, "user_version", |row| row.get(0))
}

/// Takes all the steps that are missing, or none.
pub(crate) fn migrate(db: &mut Connection, migrations: &[&str]) -> rusqlite::Result<()> {
    let transaction = db.transaction()?;
    let done = version(&transaction)? as usize;
    for (script, version) in migrations.iter().zip(1..).skip(done) {
        transaction.execute_batch(script)?;
        transaction.pragma_update(None, "user_version", version)?;
    }
    transaction.commit()
}

/// A time as the tables hold it. Its fixed width sorts as text.
pub(crate) fn time_text(time: Timestamp) -> String {
    format!("{time:.6}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn missing_steps_are_taken_together_or_not_at_all() {
        let mut db = Connection::open_in_memory().unwrap();
        let steps = [MIGRATIONS[0], "CREATE TABLE later (x)", "nonsense"];
        migrate(&mut db, &steps[..1]).unwrap();
        assert!(migrate(&mut db, &steps).is_err());
        assert_eq!(version(&db).unwrap(), 1);
        migrate(&mut db, &steps[..2]).unwrap();
        migrate(&mut db, &steps[..2]).unwrap();
        assert_eq!(version(&db).unwrap(), 2);
        assert!(db.table_exists(None, "later").unwrap());
    }
}
