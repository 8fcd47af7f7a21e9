//! One requirement of a query, and the terms under which its matches are found.

use super::{Fact, Term};
use kube::core::{Expression, ObjectMeta, SelectorExt};
use std::{
    collections::BTreeMap,
    hash::{Hash, Hasher},
};

#[derive(Clone, PartialEq, Eq)]
pub(crate) enum Condition {
    Namespace(String),
    OwnedBy(String),
    Label(Expression),
    Indexed(Term),
}

impl Condition {
    /// `indexed` holds the object's terms in the user's indexes.
    pub(crate) fn matches(&self, meta: &ObjectMeta, indexed: &[Term]) -> bool {
        match self {
            Self::Namespace(namespace) => meta.namespace.as_deref().unwrap_or_default() == namespace,
            Self::OwnedBy(uid) => meta.owner_references.iter().flatten().any(|owner| owner.uid == *uid),
            Self::Label(expression) => expression.matches(meta.labels.as_ref().unwrap_or(&BTreeMap::new())),
            Self::Indexed(term) => indexed.contains(term),
        }
    }

    /// Terms of which every match has exactly one, if the condition names its values.
    pub(crate) fn stored_terms(&self) -> Option<Vec<Term>> {
        Some(match self {
            Self::Namespace(namespace) => vec![Fact::Namespace(namespace).term()],
            Self::OwnedBy(uid) => vec![Fact::OwnedBy(uid).term()],
            Self::Label(Expression::Equal(key, value)) => vec![Fact::Label(key, value).term()],
            Self::Label(Expression::In(key, values)) => {
                values.iter().map(|value| Fact::Label(key, value).term()).collect()
            }
            Self::Label(_) => return None,
            Self::Indexed(term) => vec![*term],
        })
    }

    /// As [`Self::stored_terms`], with the terms that a tracker can work out from a changed object.
    pub(crate) fn tracked_terms(&self) -> Option<Vec<Term>> {
        match self {
            Self::Label(Expression::Exists(key)) => Some(vec![Fact::HasLabel(key).term()]),
            _ => self.stored_terms(),
        }
    }
}

impl Hash for Condition {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Self::Namespace(text) | Self::OwnedBy(text) => text.hash(state),
            Self::Label(Expression::Exists(key) | Expression::DoesNotExist(key)) => key.hash(state),
            Self::Label(Expression::Equal(key, value) | Expression::NotEqual(key, value)) => {
                (key, value).hash(state)
            }
            Self::Label(Expression::In(key, values) | Expression::NotIn(key, values)) => {
                (key, values).hash(state)
            }
            Self::Indexed(term) => term.hash(state),
        }
    }
}
