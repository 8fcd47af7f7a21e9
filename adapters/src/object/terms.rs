//! What every cache indexes its objects by.

use kube::core::ObjectMeta;
use kube_lockfree_core::table::{Term, TermSpace};
use std::collections::BTreeMap;

#[derive(Hash)]
pub(crate) enum Fact<'a> {
    Namespace(&'a str),
    OwnedBy(&'a str),
    Label(&'a str, &'a str),
    HasLabel(&'a str),
    /// Only of undecodable objects: in this namespace, or for `None` in any.
    UnknownLabelsAndOwners(Option<&'a str>),
}

impl Fact<'_> {
    pub(crate) fn term(self) -> Term {
        let term = TermSpace::BUILT_IN.term(&self);
        // Most objects share most label keys, so their postings would cost much and narrow little.
        if matches!(self, Self::HasLabel(_)) { term.unposted() } else { term }
    }
}

pub(crate) fn built_in_terms(meta: &ObjectMeta) -> impl Iterator<Item = Term> {
    let namespace = Fact::Namespace(meta.namespace.as_deref().unwrap_or_default());
    let labels = meta.labels.iter().flat_map(label_terms);
    let owners = meta.owner_references.iter().flatten().map(|owner| Fact::OwnedBy(&owner.uid));
    [namespace].into_iter().chain(owners).map(Fact::term).chain(labels)
}

pub(crate) fn label_terms(labels: &BTreeMap<String, String>) -> impl Iterator<Item = Term> {
    labels.iter().flat_map(|(key, value)| [Fact::Label(key, value), Fact::HasLabel(key)]).map(Fact::term)
}
