//! Requirements on a row's namespace, owners and labels, and the terms under which their matches are found.

use super::term::{Term, TermSpace};
use smallvec::{SmallVec, smallvec};
use std::fmt;

/// Something that a row's metadata says.
#[derive(Clone, Copy, Debug, Hash)]
pub enum Fact<'a> {
    /// It has an owner with this UID.
    OwnedBy(&'a str),
    /// It has a label with this key and value.
    Label(&'a str, &'a str),
}

/// Passes each fact of a value to a function.
pub type FactsOf<T> = fn(&T, &mut dyn FnMut(Fact<'_>));

/// Gives a [`Query`](super::Query) for values `T` their owners and labels.
///
/// `kube-lockfree` implements it for every resource. `Api` is any type of the implementing crate, which the orphan
/// rule needs, and is inferred.
pub trait Metadata<Api, T> {
    /// The facts of a value.
    const FACTS_OF: FactsOf<T>;
}

/// Tells a [`Query`](super::Query) what a label selector is. It is implemented as [`Metadata`] is.
pub trait Selectors<Api> {
    /// The type of a selector.
    type Selector;

    /// What a selector requires.
    fn requirements(selector: Self::Selector) -> Vec<Requirement>;
}

/// One requirement of a label selector.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Requirement {
    /// The label's key.
    pub key: String,
    /// The label must have one of these values, or for `None` any.
    pub values: Option<Vec<String>>,
    /// Whether that must not hold instead.
    pub is_negated: bool,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Condition {
    Namespace(String),
    OwnedBy(String),
    Label(Requirement),
}

pub(crate) fn namespace_term(namespace: &str) -> Term {
    TermSpace::NAMESPACES.term(namespace)
}

/// Most rows share most label keys, so their postings would cost much and narrow little.
fn label_key_term(key: &str) -> Term {
    TermSpace::FACTS.term(key).unposted()
}

impl Fact<'_> {
    pub(super) fn add_terms(self, add: &mut dyn FnMut(Term)) {
        add(TermSpace::FACTS.term(self));
        if let Self::Label(key, _) = self {
            add(label_key_term(key));
        }
    }
}

impl Requirement {
    fn admits(&self, key: &str, value: &str) -> bool {
        self.key == key && self.values.as_ref().is_none_or(|values| values.iter().any(|it| it == value))
    }

    /// `value` is that of the label with this key.
    pub(super) fn is_met_by(&self, value: Option<&String>) -> bool {
        value.is_some_and(|value| self.admits(&self.key, value)) != self.is_negated
    }

    /// Terms of which every match has one, unless it is a negation.
    pub(super) fn terms(&self) -> Option<SmallVec<[Term; 1]>> {
        (!self.is_negated).then(|| match &self.values {
            Some(values) => {
                values.iter().map(|value| TermSpace::FACTS.term(Fact::Label(&self.key, value))).collect()
            }
            None => smallvec![label_key_term(&self.key)],
        })
    }
}

impl Condition {
    /// Terms of which every match has one, and the index that they belong to.
    pub(super) fn terms(&self) -> Option<(TermSpace, SmallVec<[Term; 1]>)> {
        Some(match self {
            Self::Namespace(namespace) => (TermSpace::NAMESPACES, smallvec![namespace_term(namespace)]),
            Self::OwnedBy(uid) => (TermSpace::FACTS, smallvec![TermSpace::FACTS.term(Fact::OwnedBy(uid))]),
            Self::Label(requirement) => (TermSpace::FACTS, requirement.terms()?),
        })
    }

    /// Whether a row in `namespace` meets it. One whose facts are unknown may meet anything but another namespace.
    pub(super) fn may_hold<'a>(
        &self,
        namespace: impl FnOnce() -> &'a str,
        facts: Option<impl FnOnce(&mut dyn FnMut(Fact<'_>))>,
    ) -> bool {
        if let Self::Namespace(wanted) = self {
            return namespace() == wanted;
        }
        let (Some(facts), mut is_found) = (facts, false) else { return true };
        facts(&mut |fact| {
            is_found |= match (self, fact) {
                (Self::OwnedBy(wanted), Fact::OwnedBy(uid)) => wanted == uid,
                (Self::Label(requirement), Fact::Label(key, value)) => requirement.admits(key, value),
                _ => false,
            }
        });
        is_found != matches!(self, Self::Label(Requirement { is_negated: true, .. }))
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Requirement { key, values, is_negated } = match self {
            Self::Namespace(namespace) => return write!(f, "in {namespace}"),
            Self::OwnedBy(uid) => return write!(f, "owned by {uid}"),
            Self::Label(requirement) => requirement,
        };
        let (sign, word) = if *is_negated { ("!", "not") } else { ("", "") };
        match values.as_deref() {
            None => write!(f, "{sign}{key}"),
            Some([value]) => write!(f, "{key}{sign}={value}"),
            Some(values) => write!(f, "{key} {word}in ({})", values.join(",")),
        }
    }
}
