//! Who read what, and so whom a change concerns.

use crate::{
    cache::{Changed, Contents},
    key::ObjectKey,
    query::{Condition, Fact, Identity, Term},
};
use kube::Resource;
use kube_lockfree_core::{RefIndex, SetSnapshot};
use std::sync::Arc;

/// A query of one cache.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct Listing {
    pub(super) cache: Identity,
    pub(super) conditions: Vec<Condition>,
}

/// One query of an owner, or for `None` all of its reads by name.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Reader {
    owner: ObjectKey,
    listing: Option<Arc<Listing>>,
}

impl Reader {
    fn by_name(owner: &ObjectKey) -> Self {
        Self { owner: owner.clone(), listing: None }
    }
}

/// A query's reader points at the terms of one of its conditions, and at its owner's `ListedBy` term,
/// by which the owner finds its queries again. So one write adds or drops a whole dependency.
#[derive(Default)]
pub(super) struct Interests(RefIndex<Reader, Term>);

impl Interests {
    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    pub(super) fn add(&self, owner: &ObjectKey, term: Term) {
        self.0.insert(Reader::by_name(owner), term);
    }

    /// Files the query under its least crowded condition, so that a change has few queries to test.
    pub(super) fn add_listing<K>(&self, owner: &ObjectKey, listing: &Arc<Listing>, contents: &Contents<K>) {
        let reader = Reader { owner: owner.clone(), listing: Some(Arc::clone(listing)) };
        if !self.0.targets_of(&reader).is_empty() {
            return;
        }
        let crowd = |term: &Term| {
            let objects = contents.postings.get(term).map_or(0, SetSnapshot::len);
            objects + self.0.owners_of(&listing.cache.term(term)).len()
        };
        let ways_in = listing.conditions.iter().filter_map(Condition::tracked_terms);
        let terms = ways_in.min_by_key(|terms| terms.iter().map(crowd).sum::<usize>());
        let terms = terms
            .unwrap_or_else(|| vec![Fact::Exists.term()])
            .into_iter()
            .map(|term| listing.cache.term(term));
        self.0.replace(reader, terms.chain([Fact::ListedBy(owner.as_ref()).term()]));
    }

    /// Drops every dependency of `owner` but these.
    pub(super) fn keep_only(
        &self,
        owner: &ObjectKey,
        terms: Vec<Term>,
        listings: &SetSnapshot<Arc<Listing>>,
    ) {
        self.0.replace(Reader::by_name(owner), terms);
        for reader in &self.0.owners_of(&Fact::ListedBy(owner.as_ref()).term()) {
            let is_kept = reader.listing.as_ref().is_some_and(|listing| listings.contains(listing));
            if reader.owner == *owner && !is_kept {
                self.0.remove_owner(reader);
            }
        }
    }

    pub(super) fn forget(&self, owner: &ObjectKey) {
        self.keep_only(owner, Vec::new(), &SetSnapshot::new());
    }

    pub(super) fn forget_all_but(&self, exists: impl Fn(&ObjectKey) -> bool) {
        for reader in self.0.snapshot().owners().filter(|reader| !exists(&reader.owner)) {
            self.0.remove_owner(reader);
        }
    }

    pub(super) fn owners_of(&self, term: Term) -> Vec<ObjectKey> {
        self.0.owners_of(&term).iter().map(|reader| reader.owner.clone()).collect()
    }

    /// The owners that read the changed object by name, or whose query selects either side of it.
    pub(super) fn concerned_by<K: Resource>(&self, cache: Identity, changed: &Changed<K>) -> Vec<ObjectKey> {
        let mut owners = self.owners_of(cache.term(Fact::Is(changed.key.as_ref()).term()));
        let mut terms = vec![Fact::Exists.term()];
        for side in changed.sides() {
            let labels = side.object.meta().labels.iter().flatten();
            terms.extend(side.terms().chain(labels.map(|(key, _)| Fact::HasLabel(key).term())));
        }
        terms.sort_unstable();
        terms.dedup();
        for term in terms {
            let readers = self.0.owners_of(&cache.term(term));
            let selecting = readers.iter().filter(|reader| selects(reader, changed));
            owners.extend(selecting.map(|reader| reader.owner.clone()));
        }
        owners
    }
}

fn selects<K: Resource>(reader: &Reader, changed: &Changed<K>) -> bool {
    let conditions = || reader.listing.iter().flat_map(|listing| &listing.conditions);
    changed
        .sides()
        .any(|side| conditions().all(|condition| condition.matches(side.object.meta(), side.indexed())))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::key::KeyRef;
    use k8s_openapi::api::core::v1::ConfigMap;
    use kube::core::Expression;

    #[test]
    fn ten_thousand_selectors_that_share_a_label_are_not_filed_under_it() {
        let (interests, cache) = (Interests::default(), Identity::new());
        let label = |key: &str, value: &str| Condition::Label(Expression::Equal(key.into(), value.into()));
        for number in 0..10_000 {
            let name = number.to_string();
            let conditions =
                vec![label("tier", "web"), Condition::Namespace("prod".into()), label("app", &name)];
            let owner = KeyRef { namespace: "prod", name: &name }.into();
            interests.add_listing(
                &owner,
                &Arc::new(Listing { cache, conditions }),
                &Contents::<ConfigMap>::new(),
            );
        }
        let facts =
            [Fact::Label("tier", "web"), Fact::Namespace("prod"), Fact::Label("app", "77"), Fact::Exists];
        let tested: usize = facts.map(|fact| interests.owners_of(cache.term(fact.term())).len()).iter().sum();
        assert_eq!(tested, 3);
    }
}
