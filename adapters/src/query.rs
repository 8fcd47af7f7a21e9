//! Gives the core's queries kube's owners, labels and selectors.

use kube::{
    Resource,
    core::{Expression, ObjectMeta, Selector},
};
use kube_lockfree_core::{
    Query,
    table::{Fact, FactsOf, Metadata, Requirement, Selectors},
};

/// Marks this crate's implementations of the core's [`Metadata`] and [`Selectors`]. It is always inferred.
#[derive(Debug)]
pub enum Kube {}

pub(crate) fn facts_in(meta: &ObjectMeta, add: &mut dyn FnMut(Fact<'_>)) {
    for owner in meta.owner_references.iter().flatten() {
        add(Fact::OwnedBy(&owner.uid));
    }
    for (key, value) in meta.labels.iter().flatten() {
        add(Fact::Label(key, value));
    }
}

impl<K: Resource> Metadata<Kube, K> for Query<K> {
    const FACTS_OF: FactsOf<K> = |object, add| facts_in(object.meta(), add);
}

impl<T> Selectors<Kube> for Query<T> {
    type Selector = Selector;

    fn requirements(selector: Selector) -> Vec<Requirement> {
        let translate = |expression: Expression| {
            let (key, values, is_negated) = match expression {
                Expression::Exists(key) => (key, None, false),
                Expression::DoesNotExist(key) => (key, None, true),
                Expression::Equal(key, value) => (key, Some(vec![value]), false),
                Expression::NotEqual(key, value) => (key, Some(vec![value]), true),
                Expression::In(key, values) => (key, Some(Vec::from_iter(values)), false),
                Expression::NotIn(key, values) => (key, Some(Vec::from_iter(values)), true),
            };
            Requirement { key, values, is_negated }
        };
        selector.into_iter().map(translate).collect()
    }
}
