//! Readers for fields in which a later version may have put a value that this one does not know.

use std::collections::BTreeMap;

use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};

use crate::{State, StateTimes};

#[derive(Deserialize)]
#[serde(untagged)]
enum Value<T> {
    Known(T),
    Unknown(IgnoredAny),
}

pub(crate) fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    input: D,
) -> Result<T, D::Error> {
    Ok(match Value::deserialize(input)? {
        Value::Known(value) => value,
        Value::Unknown(_) => T::default(),
    })
}

pub(crate) fn state_times<'de, D: Deserializer<'de>>(input: D) -> Result<StateTimes, D::Error> {
    #[derive(PartialEq, Eq, PartialOrd, Ord, Deserialize)]
    struct Key(#[serde(deserialize_with = "or_default")] Option<State>);

    let times = BTreeMap::<Key, u64>::deserialize(input)?.into_iter();
    Ok(times
        .filter_map(|(Key(state), ns)| Some((state?, ns)))
        .collect())
}
