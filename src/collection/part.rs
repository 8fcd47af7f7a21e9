//! A collection of which only a part of each row is read.

use super::{Collection, CollectionRef, RowKey};
use crate::{
    Error,
    table::{Part, Table},
};
use std::{
    borrow::Borrow,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

/// What a function makes of each row of a collection, from that collection's `part`. Read it as you would the whole.
///
/// A reader is woken only when a row comes or goes, or its part differs. The function must be pure. It also runs on
/// both sides of each change, and captures nothing, so that one comparison serves all who read that part. If it panics,
/// the read fails as it would for an object that does not deserialize.
#[must_use = "read it with a tracked read"]
pub struct PartOf<'a, C: Collection, P> {
    whole: &'a C,
    project: fn(&C::Value) -> P,
    part: Part<C::Value>,
}

impl<'a, C: Collection, P: PartialEq + 'static> PartOf<'a, C, P> {
    /// What `project` makes of each row of `whole`.
    pub fn new(whole: &'a C, project: fn(&C::Value) -> P) -> Self {
        Self { whole, project, part: Part::new(project) }
    }
}

impl<K: RowKey, V: Clone + Send + Sync + 'static> Table<K, V> {
    /// A [part](PartOf) of each row, for tracked reads.
    pub fn part<P: PartialEq + 'static>(self: &Arc<Self>, project: fn(&V) -> P) -> PartOf<'_, Arc<Self>, P> {
        PartOf::new(self, project)
    }
}

impl<C: Collection, P: Send> Collection for PartOf<'_, C, P> {
    type Key = C::Key;
    type Value = C::Value;
    type Row = C::Row;
    type Output = P;
    type Item<O: Send> = C::Item<O>;

    fn as_collection(&self) -> CollectionRef<'_, C::Key, C::Row, C::Value> {
        CollectionRef { part: Some(&self.part), ..self.whole.as_collection() }
    }

    fn output(&self, key: &C::Key, row: &C::Row) -> Result<P, Error> {
        let part = catch_unwind(AssertUnwindSafe(|| (self.project)(row.borrow())));
        part.map_err(|_| Error::panicked(self.as_collection().node().name(), "a part", key))
    }

    fn item<O: Send>(key: &C::Key, output: O) -> C::Item<O> {
        C::item(key, output)
    }
}

opaque_debug!(PartOf<'a, C: Collection, P>);
