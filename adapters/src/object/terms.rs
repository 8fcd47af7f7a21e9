//! What every cache indexes its objects by.

use kube::core::ObjectMeta;
use kube_lockfree_core::table::{Term, TermSpace};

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
    let labels =
        meta.labels.iter().flatten().flat_map(|(key, value)| [Fact::Label(key, value), Fact::HasLabel(key)]);
    let owners = meta.owner_references.iter().flatten().map(|owner| Fact::OwnedBy(&owner.uid));
    [namespace].into_iter().chain(labels).chain(owners).map(Fact::term)
}
