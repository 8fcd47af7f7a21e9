//! A derived collection as the source or the input of another, or of a controller.

use super::Derived;
use crate::{
    cache::RowUpdate,
    collection::{Collection, Followed, Keys, Probe, RowKey, Rows},
    error::Error,
    watch::Verdict,
};
use futures::{Stream, StreamExt, future::ready, stream};
use kube_lockfree_core::{Equivalent, table::Table};
use std::{hash::Hash, sync::Arc};

impl<K: RowKey, V: Send + Sync + 'static> Collection for Derived<K, V> {
    type Key = K;
    type Value = V;
    type Row = Arc<V>;
}

impl<K: RowKey, V: Send + Sync + 'static> Rows for Derived<K, V> {}

impl<K: RowKey, V: Send + Sync + 'static> Followed<K, Arc<V>> for Derived<K, V> {
    type Event = RowUpdate<K, Arc<V>>;

    const IS_DERIVED: bool = true;

    #[inline]
    fn table(&self) -> &Table<K, Arc<V>, Self::Event> {
        &self.0.output.rows
    }

    fn probe(&self) -> Arc<dyn Probe> {
        Arc::clone(&self.0.output.status) as _
    }

    fn updates(&self) -> impl Stream<Item = Self::Event> + Send + Unpin + use<K, V> {
        let status = stream::iter([Arc::clone(&self.0.output.status)]);
        let reason = status.filter_map(|status| ready(status.stopped().map(RowUpdate::Stopped)));
        self.table().subscribe().map(RowUpdate::from).chain(reason)
    }

    fn verdict(&self, _: Option<&str>) -> Verdict {
        self.0.output.status.verdict()
    }

    async fn settled(&self, _: Option<&str>) {
        self.0.output.status.settled().await;
    }

    fn doubt<Q: Hash + Equivalent<K> + ?Sized>(&self, key: &Q) -> Option<Error> {
        let status = &self.0.output.status;
        status.stopped().or_else(|| status.doubts.get(key))
    }

    fn keys(&self) -> Keys<K> {
        let doubted = self.0.output.status.doubts.snapshot().into_iter().map(|(key, _)| key);
        Box::new(self.snapshot().into_iter().map(|(key, _)| key).chain(doubted))
    }
}
