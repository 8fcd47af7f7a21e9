//! Anything that can be read and followed: a cache, a derived collection, a table, or a part of one. Start at
//! [`Collection`].

mod node;
mod part;
mod tracked;

pub(crate) use node::{AnyState, Cut, Request, Role, downcast, lineage};
pub use node::{Mirror, Node};
pub use part::PartOf;
pub(crate) use tracked::Tracker;

use crate::{
    Error,
    schedule::State,
    table::{Part, RowChange, Table},
};
use std::{
    borrow::Borrow,
    hash::Hash,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

/// Shorthand for the bounds on the key of a [`Collection`]. Every such type implements it.
pub trait RowKey: Hash + Ord + Clone + Send + Sync + 'static {}

impl<K: Hash + Ord + Clone + Send + Sync + 'static> RowKey for K {}

/// Rows in memory that tracked reads can follow: a cache, a [derived collection](crate::derived), a [`Table`] in an
/// `Arc`, or a [part](PartOf) of one of those.
pub trait Collection: Send + Sync {
    /// For a cache, an [`ObjectKey`](crate::ObjectKey).
    type Key: RowKey;
    /// What a function or a query sees of a row.
    type Value: 'static;
    /// What its table holds: a plain table's value, or else an `Arc` of the value.
    type Row: Borrow<Self::Value> + Clone + Send + Sync + 'static;
    /// What a read gives for a row: that row, or a part of it.
    type Output: Send;
    /// What a list gives for an output `O`. An object names itself, and any other row comes as `(key, O)`.
    type Item<O: Send>: Send;

    /// Its table, for this crate to read.
    fn as_collection(&self) -> CollectionRef<'_, Self::Key, Self::Row, Self::Value>;

    /// Makes an [`Output`](Self::Output).
    ///
    /// # Errors
    /// [`Panicked`](crate::ErrorKind::Panicked) if a part does.
    fn output(&self, key: &Self::Key, row: &Self::Row) -> Result<Self::Output, Error>;

    /// Makes an [`Item`](Self::Item).
    fn item<O: Send>(key: &Self::Key, output: O) -> Self::Item<O>;
}

/// What a list of a collection gives.
pub type Items<C> = Vec<<C as Collection>::Item<<C as Collection>::Output>>;

/// Says whether an update from one value to another counts as a change.
pub type UpdateFilter<T> = dyn Fn(&T, &T) -> bool + Send + Sync;

/// A borrowed [`Collection`]. Only this crate can get at its table, so nobody else writes to a cache's.
pub struct CollectionRef<'a, K, V, T> {
    pub(crate) table: &'a Arc<Table<K, V, T>>,
    /// `None` for a plain table.
    node: Option<&'a Arc<Node>>,
    /// `None` unless the rows are objects on a server.
    pub(crate) state_of: Option<fn(&T) -> State>,
    filter: Option<&'a UpdateFilter<T>>,
    pub(crate) part: Option<&'a Part<T>>,
}

impl<'a, K: RowKey, V: Borrow<T> + Send + Sync + 'static, T: 'static> CollectionRef<'a, K, V, T> {
    /// For a [mirror](Node::of_mirror). Those who watch it or derive from it ignore the updates that `filter` rejects.
    pub fn of_mirror(
        table: &'a Arc<Table<K, V, T>>,
        node: &'a Arc<Node>,
        state_of: fn(&T) -> State,
        filter: Option<&'a UpdateFilter<T>>,
    ) -> Self {
        Self { state_of: Some(state_of), filter, ..Self::new(table, Some(node)) }
    }

    /// Its place among the other collections.
    #[must_use]
    pub fn node(&self) -> Arc<Node> {
        self.node.cloned().unwrap_or_else(|| Node::of_table(&"table".into(), self.table, Role::Table))
    }

    /// Whether a change passes its filter. One on which the filter panics does.
    #[must_use]
    pub fn passes(&self, change: &RowChange<K, V>) -> bool {
        let (Some(filter), Some(old), Some(new)) = (self.filter, change.old_value(), change.new_value())
        else {
            return true;
        };
        catch_unwind(AssertUnwindSafe(|| filter(old.borrow(), new.borrow()))).unwrap_or(true)
    }

    pub(crate) fn new(table: &'a Arc<Table<K, V, T>>, node: Option<&'a Arc<Node>>) -> Self {
        Self { table, node, state_of: None, filter: None, part: None }
    }

    /// Its node, if it is a derived collection.
    pub(crate) fn as_derived(&self) -> Option<&'a Arc<Node>> {
        self.node.filter(|node| node.is_derived())
    }
}

impl<K: RowKey, V: Clone + Send + Sync + 'static> Collection for Arc<Table<K, V>> {
    type Key = K;
    type Value = V;
    type Row = V;
    type Output = V;
    type Item<O: Send> = (K, O);

    fn as_collection(&self) -> CollectionRef<'_, K, V, V> {
        CollectionRef::new(self, None)
    }

    fn output(&self, _: &K, row: &V) -> Result<V, Error> {
        Ok(row.clone())
    }

    fn item<O: Send>(key: &K, output: O) -> (K, O) {
        (key.clone(), output)
    }
}

macro_rules! through_pointer {
    ($pointer:ty) => {
        impl<C: Collection> Collection for $pointer {
            type Key = C::Key;
            type Value = C::Value;
            type Row = C::Row;
            type Output = C::Output;
            type Item<O: Send> = C::Item<O>;

            fn as_collection(&self) -> CollectionRef<'_, Self::Key, Self::Row, Self::Value> {
                C::as_collection(self)
            }

            fn output(&self, key: &Self::Key, row: &Self::Row) -> Result<Self::Output, Error> {
                C::output(self, key, row)
            }

            fn item<O: Send>(key: &Self::Key, output: O) -> Self::Item<O> {
                C::item(key, output)
            }
        }
    };
}

through_pointer!(&C);
through_pointer!(Arc<C>);

opaque_debug!(CollectionRef<'a, K, V, T>, len: |it| it.table.len());
