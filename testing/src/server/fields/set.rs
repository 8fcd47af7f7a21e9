//! Sets of paths into an object, in the form that `managedFields` has them.

use serde_json::{Map, Value, json};
use std::collections::BTreeMap;

/// A step is `f:NAME` for a field, `k:JSON` for the element with those keys, or `v:JSON` for the one with that value.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct FieldSet {
    /// Whether the path that leads here is itself in the set.
    pub(super) is_member: bool,
    /// By step. None is empty.
    children: BTreeMap<String, FieldSet>,
}

impl FieldSet {
    pub(super) fn is_empty(&self) -> bool {
        !self.is_member && self.children.is_empty()
    }

    pub(super) fn child(&self, step: &str) -> Option<&Self> {
        self.children.get(step)
    }

    pub(super) fn set_child(&mut self, step: &str, child: Self) {
        if child.is_empty() {
            self.children.remove(step);
        } else {
            self.children.insert(step.into(), child);
        }
    }

    pub(super) fn take_child(&mut self, step: &str) -> Self {
        self.children.remove(step).unwrap_or_default()
    }

    pub(super) fn add(&mut self, other: &Self) {
        self.is_member |= other.is_member;
        for (step, child) in &other.children {
            self.children.entry(step.clone()).or_default().add(child);
        }
    }

    /// Takes out the paths that `other` has too, and returns them.
    pub(super) fn subtract(&mut self, other: &Self) -> Self {
        let mut shared = Self { is_member: self.is_member && other.is_member, ..Self::default() };
        self.is_member &= !other.is_member;
        self.children.retain(|step, child| {
            if let Some(other) = other.child(step) {
                shared.set_child(step, child.subtract(other));
            }
            !child.is_empty()
        });
        shared
    }

    /// Each path as a conflict names it, such as `.spec.ports[name="http"].port`.
    pub(super) fn paths(&self) -> Vec<String> {
        let mut paths = Vec::from_iter(self.is_member.then(String::new));
        for (step, child) in &self.children {
            let step = match step.split_at_checked(2).unwrap_or_default() {
                ("k:", keys) => {
                    let keys: Map<String, Value> = serde_json::from_str(keys).unwrap_or_default();
                    format!(
                        "[{}]",
                        Vec::from_iter(keys.iter().map(|(key, value)| format!("{key}={value}"))).join(",")
                    )
                }
                ("v:", value) => format!("[={value}]"),
                (_, name) => format!(".{name}"),
            };
            paths.extend(child.paths().into_iter().map(|rest| format!("{step}{rest}")));
        }
        paths
    }

    /// From `fieldsV1`.
    pub(super) fn from_json(fields: &Value) -> Self {
        let mut set = Self::default();
        for (step, child) in fields.as_object().into_iter().flatten().filter(|(step, _)| *step != ".") {
            let mut below = Self::from_json(child);
            below.is_member = below.children.is_empty() || child.get(".").is_some();
            set.set_child(step, below);
        }
        set
    }

    pub(super) fn to_json(&self) -> Value {
        let own = (self.is_member && !self.children.is_empty()).then(|| (".", json!({})));
        own.into_iter().chain(self.children.iter().map(|(step, child)| (&**step, child.to_json()))).collect()
    }
}
