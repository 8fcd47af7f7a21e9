//! The one point at which a cache shares its objects with another holder.

use kube_lockfree_core::ledger::KeyRef;
use std::sync::Arc;

/// A holder that must make its own copy of each object. The cache keeps that copy, and drops its own.
pub(crate) trait Hook<K>: Send {
    /// Whether it holds objects yet. Until then it is neither shown nor hidden any.
    fn is_active(&self) -> bool;
    /// Runs before the commit that shows `object`, and returns the copy to show.
    fn show(&mut self, object: Arc<K>) -> Arc<K>;
    /// Runs before the commit that removes an object, or finds it undecodable. It may hold none under `key`.
    fn hide(&mut self, key: KeyRef<'_>);
    /// Keeps an object of a first list until it is activated, which spares that object a copy.
    fn stage(&mut self, object: K);
    fn discard_staged(&mut self);
    /// Activates it, with what was staged. It must then be shown every object that the cache shows already.
    fn activate(&mut self);
    /// Its copy, once it is active.
    fn get(&mut self, key: KeyRef<'_>) -> Option<Arc<K>>;
}
