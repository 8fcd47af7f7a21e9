//! The one point at which a cache shares its objects with another holder.

use crate::{object::Named, watch::WatchId};
use kube_lockfree_core::ledger::Record;
use std::sync::Arc;

/// Passes an object through a hook, and gives back the hook's own copy.
pub(crate) type Share<'a, K> = &'a mut dyn FnMut(Arc<K>) -> Arc<K>;

/// What a hook did with a record that it was offered.
pub(crate) enum Offer<K> {
    Declined(Record<Named<K>>),
    /// It keeps this object of a list until the list is complete.
    Kept,
    /// The list is complete, and these are the objects that it kept.
    Returned(Vec<Arc<K>>),
}

/// A holder that must make its own copy of each object. The cache keeps that copy, and drops its own.
pub(crate) trait Hook<K>: Send {
    /// Whether it holds objects yet. Until then it is neither shown nor hidden any.
    fn is_active(&self) -> bool;
    /// Runs before the commit that shows `object`, and returns the copy to show.
    fn show(&mut self, object: Arc<K>) -> Arc<K>;
    /// Runs before the commit that removes `object`.
    fn hide(&mut self, object: &K);
    /// Activates it. `share_all` passes it every object that is shown already.
    fn activate(&mut self, share_all: &mut dyn FnMut(Share<'_, K>));
    /// Lets it keep this watch's first list, and become active at its end, which spares each object a copy.
    fn claim_first_list(&mut self, watch: WatchId);
    /// Sees each record before the ledger does. It must `prepare` the objects that it keeps.
    fn offer(&mut self, watch: WatchId, record: Record<Named<K>>, prepare: &dyn Fn(K) -> K) -> Offer<K>;
}
