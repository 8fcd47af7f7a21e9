//! Where a write goes.

use super::{failure::Failure, kind::Kind, storage::Key};
use serde_json::Value;

/// Where a write goes, and its options.
#[derive(Clone, Copy)]
pub(super) struct Target<'a> {
    pub(super) kind: &'a Kind,
    /// Empty for a cluster-scoped kind.
    pub(super) namespace: &'a str,
    /// Empty for a create.
    pub(super) name: &'a str,
    pub(super) is_status: bool,
    pub(super) manager: &'a str,
    pub(super) is_dry_run: bool,
    /// Whether an unknown field is an error.
    pub(super) is_strict: bool,
}

/// The code and the body of an answer.
pub(super) type Reply = Result<(u16, Value), Failure>;

impl<'a> Target<'a> {
    pub(super) fn new(kind: &'a Kind, namespace: &'a str, name: &'a str, manager: &'a str) -> Self {
        let namespace = if kind.is_namespaced { namespace } else { "" };
        Self { kind, namespace, name, is_status: false, manager, is_dry_run: false, is_strict: false }
    }

    pub(super) fn key(&self) -> Key {
        Key::new(self.kind, self.namespace, self.name)
    }

    pub(super) fn not_found(&self) -> Failure {
        Failure::not_found(self.kind, self.name)
    }
}
