//! Each process's calls of each function, summed.

use std::collections::BTreeMap;
use std::rc::Rc;

use gpuwhy_model::Kind;
use gpuwhy_store::figures::Calls;
use gpuwhy_store::{Error, Filter, Reader, Subject};

use super::about;

/// Those that took most time come first.
pub(crate) fn call_totals(
    reader: &Reader,
    filter: &Filter,
    is_wanted: impl Fn(&Calls) -> bool,
) -> Result<Vec<(Rc<Subject>, Calls)>, Error> {
    let mut sums = BTreeMap::<_, (_, Calls)>::new();
    reader.each::<Calls>(Kind::CudaCalls, filter, |entry| {
        if let Some((key, _)) = about(&entry).filter(|_| is_wanted(&entry.body)) {
            sums.entry((key, entry.body.api, entry.body.function.clone()))
                .and_modify(|(_, sum)| sum.add(&entry.body))
                .or_insert((entry.subject, entry.body));
        }
    })?;
    let mut totals = Vec::from_iter(sums.into_values());
    let time = |it: &Calls| it.mean_ns().unwrap_or(0.0) * it.estimated();
    totals.sort_by(|a, b| time(&b.1).total_cmp(&time(&a.1)));
    Ok(totals)
}
