//! A plain table as a collection.

use super::{Collection, Followed, Probe, RowKey, Rows};
use crate::{
    cache::RowUpdate,
    watch::{LeftOut, Verdict},
};
use futures::{Stream, StreamExt};
use kube_lockfree_core::table::{RowChange, Table, TermSpace};
use std::{sync::Arc, task::Poll};

impl<K: RowKey, V: Clone + Send + Sync + 'static> Collection for Arc<Table<K, V>> {
    type Key = K;
    type Value = V;
    type Row = V;
}

impl<K: RowKey, V: Clone + Send + Sync + 'static> Rows for Arc<Table<K, V>> {}

impl<K: RowKey, V: Clone + Send + Sync + 'static> Followed<K, V> for Arc<Table<K, V>> {
    type Event = RowChange<K, V>;

    fn table(&self) -> &Table<K, V> {
        self
    }

    fn probe(&self) -> Arc<dyn Probe> {
        Arc::new(TableProbe { name: "table".into(), space: self.term_space() })
    }

    fn updates(&self) -> impl Stream<Item = RowUpdate<K, V>> + Send + Unpin + use<K, V> {
        self.subscribe().map(RowUpdate::from)
    }

    fn verdict(&self, _: Option<&str>) -> Verdict {
        Poll::Ready(Ok(LeftOut::new()))
    }
}

struct TableProbe {
    name: Arc<str>,
    space: TermSpace,
}

impl Probe for TableProbe {
    fn name(&self) -> &Arc<str> {
        &self.name
    }

    fn space(&self) -> TermSpace {
        self.space
    }
}
