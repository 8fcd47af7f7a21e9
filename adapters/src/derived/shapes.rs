//! The ways to make a derived collection.

use super::{
    Derived, Handle,
    inputs::Inputs,
    output::Output,
    status::Status,
    task::{Recipe, Task},
};
use crate::{
    collection::{Collection, RowKey},
    error::Error,
};
use kube_lockfree_core::table::Table;
use std::{borrow::Borrow, sync::Arc};

impl<K: RowKey, V: PartialEq + Send + Sync + 'static> Derived<K, V> {
    /// One row, or none, for each row of `source`, under the same key.
    ///
    /// `function` gets the key and the value. It must be pure, must not block, and must make all other reads through
    /// its [`Inputs`]. If it fails, that source row keeps its last rows, and shows among the [failures](Self::failures)
    /// until it or something that it read changes. If it panics, the collection stops.
    ///
    /// Of a [filtered](crate::Cache::filtered) source, the updates that the filter rejects compute nothing.
    ///
    /// # Panics
    /// Outside a Tokio runtime.
    #[must_use = "dropping the collection stops it"]
    pub fn map<C: Collection<Key = K>>(
        name: impl AsRef<str>,
        source: &C,
        function: impl Fn(&Inputs<'_>, &K, &C::Value) -> Result<Option<V>, Error> + Send + 'static,
    ) -> Self {
        let function = Box::new(move |inputs: &Inputs<'_>, key: &K, row: &C::Row| {
            Ok(Vec::from_iter(
                function(inputs, key, row.borrow())?.map(|value| (key.clone(), Arc::new(value))),
            ))
        });
        Self::start(
            name.as_ref(),
            Recipe { sources: vec![source.clone()], function, own_key: |key| Some(key.clone()) },
        )
    }

    /// Any number of rows for each row of `source`, under keys of your own. Otherwise it is as [`map`](Self::map).
    ///
    /// If several rows claim one key, that of the least source key wins, and within one result the first. The key shows
    /// among the [conflicts](Self::conflicts), even if the values are equal.
    ///
    /// # Panics
    /// Outside a Tokio runtime.
    #[must_use = "dropping the collection stops it"]
    pub fn flat_map<C: Collection, Given: IntoIterator<Item = (K, V)>>(
        name: impl AsRef<str>,
        source: &C,
        function: impl Fn(&Inputs<'_>, &C::Key, &C::Value) -> Result<Given, Error> + Send + 'static,
    ) -> Self {
        let function = Box::new(move |inputs: &Inputs<'_>, key: &C::Key, row: &C::Row| {
            Ok(function(inputs, key, row.borrow())?
                .into_iter()
                .map(|(key, value)| (key, Arc::new(value)))
                .collect())
        });
        Self::start(name.as_ref(), Recipe { sources: vec![source.clone()], function, own_key: |_| None })
    }

    /// The rows of all `sources`, shared and not copied. Nothing is published until all of them have listed.
    ///
    /// If several have one key, the earliest source wins, and the key shows among the [conflicts](Self::conflicts).
    ///
    /// # Panics
    /// Outside a Tokio runtime.
    #[must_use = "dropping the collection stops it"]
    pub fn merge<'a, C: Collection<Key = K, Row = Arc<V>>>(
        name: impl AsRef<str>,
        sources: impl IntoIterator<Item = &'a C>,
    ) -> Self {
        let function =
            Box::new(|_: &Inputs<'_>, key: &K, row: &Arc<V>| Ok(vec![(key.clone(), Arc::clone(row))]));
        Self::start(
            name.as_ref(),
            Recipe { sources: sources.into_iter().cloned().collect(), function, own_key: |_| None },
        )
    }

    fn start<C: Collection>(name: &str, recipe: Recipe<C, K, V>) -> Self {
        let rows = Arc::new(Table::default());
        let (status, flush_requests) = Status::new(name, rows.term_space());
        let output = Output { rows, status: Arc::new(status) };
        let task = tokio::spawn(Task::new(recipe, output.clone(), flush_requests).run());
        Self(Arc::new(Handle { output, task: task.abort_handle() }))
    }
}

impl<V: PartialEq + Send + Sync + 'static> Derived<(), V> {
    /// One [value](Self::value) that is computed from whole collections. Its key is `()`. Otherwise it is as
    /// [`map`](Self::map).
    ///
    /// # Panics
    /// Outside a Tokio runtime.
    #[must_use = "dropping the collection stops it"]
    pub fn single(
        name: impl AsRef<str>,
        function: impl Fn(&Inputs<'_>) -> Result<V, Error> + Send + 'static,
    ) -> Self {
        let one_row: Arc<Table<(), ()>> = Arc::default();
        one_row.insert((), ());
        Self::map(name, &one_row, move |inputs, (), ()| function(inputs).map(Some))
    }
}
