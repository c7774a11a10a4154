//! Enums are shown under the names that they have in records.

use std::fmt;

use serde::Serialize;

use crate::{
    Api, CallClass, CallReason, Cause, IncidentState, Kind, Loss, MemoryKind, Partial, ProfileType,
    Severity, State, Status, Symptom, ThrottleReason,
};

macro_rules! display_as_serialized {
    ($($name:ty),+) => {$(
        impl fmt::Display for $name {
            fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.serialize(out)
            }
        }
    )+};
}

display_as_serialized!(IncidentState, Severity, Symptom, Cause);
display_as_serialized!(Api, CallClass, CallReason, MemoryKind, Partial, ProfileType);
display_as_serialized!(Kind, Loss, State, Status, ThrottleReason);
