//! The objects of a cache that do not deserialize.
//!
//! They have a table of their own. The main one keeps their last good state, for untracked reads.

use crate::{
    object::{Fact, Undecodable, built_in_terms},
    query::Query,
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

/// An object turned bad, changed while it was bad, or is bad no longer.
pub(crate) struct Upset {
    pub(crate) key: ObjectKey,
    /// The built-in terms, where they are known, of its bad states and of its last good one.
    pub(crate) states: Vec<Option<Vec<Term>>>,
}
