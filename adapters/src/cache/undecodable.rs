//! The objects of a cache that do not deserialize.
//!
//! They have a table of their own. The main one keeps their last good state, for untracked reads.

use crate::{
    object::{Fact, Undecodable, Watchable, built_in_terms},
    observe::Health,
    query::Query,
    watch::Status,
};
use kube_lockfree_core::{
    ledger::ObjectKey,
    table::{self, Table, TableSnapshot, Term},
};
use std::sync::Arc;

pub(crate) type Undecodables = Table<ObjectKey, Arc<Undecodable>>;

pub(super) fn new_table() -> Undecodables {
    Table::with_built_in_index(|object: &Arc<Undecodable>, add| {
        if object.has_labels_and_owners {
            built_in_terms(&object.meta).for_each(add);
        } else {
            let namespace = object.meta.namespace.as_deref().unwrap_or_default();
            [Some(namespace), None]
                .map(|it| Fact::UnknownLabelsAndOwners(it).term())
                .into_iter()
                .for_each(add);
        }
    })
}

/// The health of a cache's watches, with the objects that it cannot show.
pub(crate) fn health_of<K: Watchable>(status: &Status<K>, undecodables: &Undecodables) -> Health {
    let undecodables = undecodables.snapshot();
    let of_fetches = status.fetching.get().map(|fetching| fetching.errors()).unwrap_or_default();
    let errors = undecodables.iter().map(|(_, object)| &object.error).chain(of_fetches.values());
    status.coverage.health().with_errors_of_objects(errors)
}

/// One that `query` may select. An index function needs the object, so an index rules none out.
pub(crate) fn find_selectable<'a, K>(
    undecodables: &'a TableSnapshot<ObjectKey, Arc<Undecodable>>,
    query: &Query<K>,
    is_wanted: impl Fn(&ObjectKey) -> bool,
) -> Option<&'a Arc<Undecodable>> {
    if undecodables.is_empty() {
        return None;
    }
    let unknown = table::Query::all().with_built_in([Fact::UnknownLabelsAndOwners(query.namespace()).term()]);
    let by_metadata = query.built_in_lookups();
    let mut found = undecodables.select(&unknown).chain(undecodables.select(&by_metadata));
    found.find(|(key, object)| is_wanted(key) && query.may_admit(object)).map(|(_, object)| object)
}

/// An object turned bad, changed while it was bad, or is bad no longer. Of a derived row, it is the doubt that changed.
pub(crate) struct Upset<Key> {
    pub(crate) key: Key,
    /// The built-in terms, where they are known, of an object's bad states and of its last good one.
    pub(crate) states: Vec<Option<Vec<Term>>>,
}
