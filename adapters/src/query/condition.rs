//! One requirement on an object's metadata, and the terms under which its matches are found.

use crate::object::Fact;
use kube::core::{Expression, ObjectMeta, SelectorExt};
use kube_lockfree_core::table::Term;
use std::{
    collections::BTreeMap,
    fmt,
    hash::{Hash, Hasher},
    mem,
};

#[derive(Clone, PartialEq, Eq)]
pub(super) enum Condition {
    Namespace(String),
    OwnedBy(String),
    Label(Expression),
}

impl Condition {
    pub(super) fn matches(&self, meta: &ObjectMeta) -> bool {
        match self {
            Self::Namespace(namespace) => meta.namespace.as_deref().unwrap_or_default() == namespace,
            Self::OwnedBy(uid) => meta.owner_references.iter().flatten().any(|owner| owner.uid == *uid),
            Self::Label(expression) => expression.matches(meta.labels.as_ref().unwrap_or(&BTreeMap::new())),
        }
    }

    /// Terms of which every match has one, unless the condition is a negation.
    pub(super) fn terms(&self) -> Option<Vec<Term>> {
        Some(match self {
            Self::Namespace(namespace) => vec![Fact::Namespace(namespace).term()],
            Self::OwnedBy(uid) => vec![Fact::OwnedBy(uid).term()],
            Self::Label(Expression::Exists(key)) => vec![Fact::HasLabel(key).term()],
            Self::Label(Expression::Equal(key, value)) => vec![Fact::Label(key, value).term()],
            Self::Label(Expression::In(key, values)) => {
                values.iter().map(|value| Fact::Label(key, value).term()).collect()
            }
            Self::Label(_) => return None,
        })
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Namespace(namespace) => write!(f, "in {namespace}"),
            Self::OwnedBy(uid) => write!(f, "owned by {uid}"),
            Self::Label(expression) => expression.fmt(f),
        }
    }
}

impl Hash for Condition {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let Self::Label(expression) = self else { return self.terms().hash(state) };
        mem::discriminant(expression).hash(state);
        match expression {
            Expression::Exists(key) | Expression::DoesNotExist(key) => key.hash(state),
            Expression::Equal(key, value) | Expression::NotEqual(key, value) => (key, value).hash(state),
            Expression::In(key, values) | Expression::NotIn(key, values) => (key, values).hash(state),
        }
    }
}
