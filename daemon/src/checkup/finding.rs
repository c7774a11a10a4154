//! One line of the report. Whatever is not well comes with its fix.

use gpuwhy_model::text::printable;
use serde::Serialize;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Status {
    Ok,
    /// The daemon works, and sees or delivers less than it could.
    Warning,
    Failed,
}

#[derive(Serialize)]
pub(super) struct Finding {
    pub name: String,
    pub status: Status,
    pub detail: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fix: Option<String>,
}

impl Finding {
    fn new(name: &str, status: Status, detail: &str, fix: Option<&str>) -> Self {
        Self {
            name: printable(name).into(),
            status,
            detail: printable(detail).into(),
            fix: fix.map(|fix| printable(fix).into()),
        }
    }

    pub(super) fn ok(name: &str, detail: &str) -> Self {
        Self::new(name, Status::Ok, detail, None)
    }

    pub(super) fn warning(name: &str, detail: &str, fix: &str) -> Self {
        Self::new(name, Status::Warning, detail, Some(fix))
    }

    pub(super) fn failed(name: &str, detail: &str, fix: &str) -> Self {
        Self::new(name, Status::Failed, detail, Some(fix))
    }
}
