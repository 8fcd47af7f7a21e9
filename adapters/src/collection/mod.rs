//! What caches, derived collections and plain tables have in common, for those who follow them.

mod cache;
mod own_writes;
mod table;

pub(crate) use own_writes::{caches_under, catch_up, shows};

use crate::{
    cache::{AnyCache, RowUpdate},
    error::Error,
    observe::Health,
    watch::{Readers, Verdict},
};
use futures::{
    FutureExt, Stream, StreamExt,
    future::{BoxFuture, ready},
};
use kube_lockfree_core::{
    Equivalent,
    schedule::State,
    table::{RowChange, Table, TermSpace},
};
use std::{borrow::Borrow, collections::BTreeMap, hash::Hash, iter, sync::Arc, task::Poll};

/// Shorthand for the bounds on the key of a [`Collection`]. Every such type implements it.
pub trait RowKey: Hash + Ord + Clone + Send + Sync + 'static {}

impl<K: Hash + Ord + Clone + Send + Sync + 'static> RowKey for K {}

/// What a collection can be derived from: a [`Cache`](crate::Cache), a [`Derived`](crate::Derived), or a
/// [`Table`] in an `Arc`. It is sealed.
#[expect(private_bounds, reason = "that is the seal")]
pub trait Collection: Followed<<Self as Collection>::Key, <Self as Collection>::Row> {
    /// For a cache, an [`ObjectKey`](crate::ObjectKey).
    type Key: RowKey;
    /// What a function sees of a row.
    type Value: 'static;
    /// What a read returns: a plain table's value, or else an `Arc` of the value.
    type Row: Borrow<Self::Value> + Clone + Send + Sync + 'static;
}

/// A collection that is read by key, or by a [`table::Query`](crate::table::Query): any but a cache.
pub trait Rows: Collection {}

pub(crate) type Keys<Key> = Box<dyn Iterator<Item = Key> + Send>;

/// A collection's handle. The defaults are those of one that is always current.
pub(crate) trait Followed<Key: RowKey, Row: Clone + Send + Sync + 'static>:
    Clone + Send + Sync + 'static
{
    /// What its table's feed carries.
    type Event: From<RowChange<Key, Row>>;

    const IS_DERIVED: bool = false;

    fn table(&self) -> &Table<Key, Row, Self::Event>;

    fn probe(&self) -> Arc<dyn Probe>;

    /// `None` unless its rows are objects on a server.
    fn state_of(_row: &Row) -> Option<State> {
        None
    }

    /// Every update from now on. The stream does not keep the collection running.
    fn updates(&self) -> impl Stream<Item = RowUpdate<Key, Row>> + Send + Unpin + use<Self, Key, Row>;

    /// The updates from now on that pass this handle's filter, if it has one. The stream keeps the collection running.
    fn filtered_updates(
        &self,
    ) -> impl Stream<Item = RowUpdate<Key, Row>> + Send + Unpin + use<Self, Key, Row> {
        let handle = self.clone();
        self.updates().inspect(move |_| _ = &handle)
    }

    /// Whether a tracked read in `namespace`, or for `None` of everything, can be answered.
    fn verdict(&self, namespace: Option<&str>) -> Verdict;

    /// Waits until that verdict is not pending.
    fn settled(&self, _namespace: Option<&str>) -> impl Future<Output = ()> + Send {
        ready(())
    }

    /// Why the row under `key`, or the lack of one, may be outdated. An `Upset` or a notice says when that changes.
    fn doubt<Q: Hash + Equivalent<Key> + ?Sized>(&self, _key: &Q) -> Option<Error> {
        None
    }

    /// Those that have a row or a doubt now.
    fn keys(&self) -> Keys<Key> {
        Box::new(self.table().snapshot().into_iter().map(|(key, _)| key))
    }

    /// The keys whose doubts may have changed, if a notice names these readers.
    fn keys_read_by(&self, _readers: &Readers) -> Keys<Key> {
        Box::new(iter::empty())
    }
}

/// How a collection is doing, without its types. It holds no rows, and does not keep the collection running.
pub(crate) trait Probe: Send + Sync {
    fn name(&self) -> &Arc<str>;

    /// That of its table. A derived collection's is greater than that of each derived input.
    fn space(&self) -> TermSpace;

    /// Itself, if it is a cache that still runs.
    fn cache(&self) -> Option<Arc<dyn AnyCache>> {
        None
    }

    /// Leaving out that of its inputs.
    fn own_health(&self) -> Health {
        Health::Healthy
    }

    /// Why it cannot be read as a whole.
    fn lapse(&self) -> Option<Error> {
        None
    }

    fn ready(&self) -> BoxFuture<'_, Result<(), Error>> {
        ready(Ok(())).boxed()
    }

    fn inputs(&self) -> Vec<Arc<dyn Probe>> {
        Vec::new()
    }

    /// Waits until it shows all that follows from what its direct inputs show now, or has ended.
    fn flush(&self) -> BoxFuture<'_, ()> {
        ready(()).boxed()
    }
}

/// A collection and all that it is derived from, once each, and each after its derived inputs.
pub(crate) fn lineage(probe: Arc<dyn Probe>) -> Vec<Arc<dyn Probe>> {
    let (mut found, mut next) = (BTreeMap::new(), vec![probe]);
    while let Some(probe) = next.pop() {
        if found.insert(probe.space(), Arc::clone(&probe)).is_none() {
            next.extend(probe.inputs());
        }
    }
    found.into_values().collect()
}

/// The worst in its lineage.
pub(crate) fn health(probe: Arc<dyn Probe>) -> Health {
    lineage(probe).iter().map(|probe| probe.own_health()).collect()
}

/// The namespace whose verdict decides a read.
pub(crate) fn scope(namespace: Option<&str>) -> Option<&str> {
    namespace.filter(|namespace| !namespace.is_empty())
}

pub(crate) fn failure(verdict: Verdict) -> Option<Error> {
    match verdict {
        Poll::Ready(verdict) => verdict.err(),
        Poll::Pending => None,
    }
}
