//! Whether a collection shows a reconcile's write. A derived one does once its mirrors do, and it has followed them.

use super::{Node, Role, lineage};
use crate::{
    Health, ObjectKey,
    schedule::{Before, Write},
    table::Term,
};
use futures::future::BoxFuture;
use std::sync::Arc;

/// Whatever keeps a table equal to a server's objects, such as a cache.
pub trait Mirror: Send + Sync {
    /// Its own health.
    fn health(&self) -> Health;
    /// Stands for the objects' group and resource, as in a [`Write`].
    fn resource(&self) -> Term;
    /// What it holds now, just before a write of `key` is sent.
    fn before(&self, key: &ObjectKey) -> Before;
    /// How often its watches have listed again. Each list counts once the table shows it.
    fn relists(&self) -> u64;
    /// Whether it shows `write`. It is false if that cannot be told at once.
    fn shows(&self, write: &Write) -> bool;
    /// Waits until it shows `write`, or has stopped.
    fn catch_up(self: Arc<Self>, write: &Arc<Write>) -> BoxFuture<'_, ()>;
}

impl Node {
    pub(crate) fn mirror(&self) -> Option<Arc<dyn Mirror>> {
        if let Role::Mirror(mirror) = &self.role { mirror.upgrade() } else { None }
    }

    /// The mirrors of `resource` that this collection is, or is derived from.
    pub(crate) fn mirrors_of(self: &Arc<Self>, resource: Term) -> Vec<Arc<dyn Mirror>> {
        let mut mirrors = match self.mirror() {
            Some(mirror) => vec![mirror],
            None => lineage([Arc::clone(self)]).values().filter_map(|node| node.mirror()).collect(),
        };
        mirrors.retain(|mirror| mirror.resource() == resource);
        mirrors
    }

    /// False if that cannot be told at once. A collection that has nothing to do with a write shows it.
    pub(crate) fn shows(self: &Arc<Self>, write: &Write) -> bool {
        self.mirrors_of(write.resource).iter().all(|mirror| !self.is_derived() && mirror.shows(write))
    }

    pub(crate) async fn catch_up_with(self: &Arc<Self>, write: &Arc<Write>) {
        for mirror in self.mirrors_of(write.resource) {
            if !mirror.shows(write) {
                mirror.catch_up(write).await;
            }
        }
        self.catch_up().await;
    }
}
