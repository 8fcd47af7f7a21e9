//! The errors that the server answers with.

use http::StatusCode;
use serde_json::{Value, json};
use std::fmt::Display;

/// A `Status` that reports a failure. It names objects and fields, and quotes no value.
#[derive(Clone, Debug)]
pub(crate) struct Failure {
    pub(crate) code: u16,
    reason: String,
    pub(crate) message: String,
    pub(super) details: Value,
}

/// What is wrong with one field.
pub(crate) struct Violation {
    pub(crate) field: String,
    pub(crate) reason: &'static str,
    pub(crate) message: String,
}

impl Violation {
    pub(crate) fn new(field: impl Into<String>, reason: &'static str, message: impl Into<String>) -> Self {
        Self { field: field.into(), reason, message: message.into() }
    }

    pub(crate) fn invalid(field: impl Into<String>, message: &str) -> Self {
        Self::new(field, "FieldValueInvalid", format!("Invalid value: {message}"))
    }

    pub(crate) fn required(field: impl Into<String>) -> Self {
        Self::new(field, "FieldValueRequired", "Required value")
    }

    pub(crate) fn forbidden(field: impl Into<String>, message: &str) -> Self {
        Self::new(field, "FieldValueForbidden", format!("Forbidden: {message}"))
    }
}

pub(super) fn describe(violations: &[Violation]) -> String {
    Vec::from_iter(violations.iter().map(|it| format!("{}: {}", it.field.escape_debug(), it.message)))
        .join(", ")
}

impl Failure {
    /// With the reason that a real server usually gives for `code`.
    pub(crate) fn new(code: u16, message: impl Into<String>) -> Self {
        let reason = match code {
            410 => "Expired",
            422 => "Invalid",
            500 => "InternalError",
            504 => "Timeout",
            _ => StatusCode::from_u16(code).ok().and_then(|it| it.canonical_reason()).unwrap_or_default(),
        };
        Self { code, reason: reason.replace(' ', ""), message: message.into(), details: Value::Null }
    }

    /// For what a real server would do, and this one cannot.
    pub(crate) fn unmodelled(what: impl Display) -> Self {
        Self::new(501, format!("the in-memory cluster does not model {what}"))
    }

    pub(crate) fn injected(code: u16) -> Self {
        Self::new(code, "a fault that the test has asked for")
    }

    pub(crate) fn is_unmodelled(&self) -> bool {
        self.code == 501
    }

    /// A real server gives no reason for some failures.
    pub(super) fn because(self, reason: &str) -> Self {
        Self { reason: reason.into(), ..self }
    }

    pub(super) fn caused_by(mut self, violations: &[Violation]) -> Self {
        let cause = |it: &Violation| json!({ "reason": it.reason, "message": it.message, "field": it.field });
        self.details["causes"] = violations.iter().map(cause).collect();
        self
    }

    pub(crate) fn status(&self) -> Value {
        let Self { code, reason, message, details } = self;
        json!({
            "apiVersion": "v1", "kind": "Status", "metadata": {}, "status": "Failure",
            "code": code, "reason": reason, "message": message, "details": details,
        })
    }
}
