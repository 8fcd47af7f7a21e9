//! The ways to make a derived collection.

use super::{
    Derived, Handle,
    inputs::Inputs,
    output::Output,
    task::{Recipe, Task},
};
use crate::{
    Error, ErrorKind,
    collection::{Collection, RowKey},
    runtime::Runtime,
    table::Table,
};
use futures::{
    FutureExt,
    future::{AbortHandle, Abortable},
};
use std::{borrow::Borrow, marker::PhantomData, sync::Arc};

impl<K: RowKey, V: PartialEq + Send + Sync + 'static, R: Runtime> Derived<K, V, R> {
    /// One row, or none, for each row of `source`, under the same key.
    ///
    /// `function` gets the key and the value. It must be pure, must not block, and must make all other reads through
    /// its [`Inputs`]. If it fails or panics, that source row keeps its last rows for untracked reads, and shows among
    /// the [failures](Self::failures) until it or something that it read changes.
    ///
    /// Of a filtered cache, the updates that the filter rejects compute nothing.
    ///
    /// # Panics
    /// If the runtime cannot start a task, as Tokio cannot outside one.
    #[must_use = "dropping the collection stops it"]
    pub fn map<C: Collection<Key = K> + Clone + 'static>(
        name: impl AsRef<str>,
        source: &C,
        function: impl Fn(&Inputs<'_>, &K, &C::Value) -> Result<Option<V>, Error> + Send + 'static,
    ) -> Self {
        let function = Box::new(move |inputs: &Inputs<'_>, _: &[C], key: &K, row: &C::Row| {
            Ok(Vec::from_iter(
                function(inputs, key, row.borrow())?.map(|value| (key.clone(), Arc::new(value))),
            ))
        });
        let recipe = Recipe { sources: vec![source.clone()], function, own_key: Some(K::clone) };
        Self::start(name.as_ref(), recipe)
    }

    /// Any number of rows for each row of `source`, under keys of your own. Otherwise it is as [`map`](Self::map).
    ///
    /// If several rows claim one key, that of the least source key wins, and within one result the first. The key shows
    /// among the [conflicts](Self::conflicts), even if the values are equal.
    ///
    /// A source row that fails might have given any key. So tracked reads then fail for lists, for keys that have no row,
    /// and for the rows of greater source keys. [`map`](Self::map) keeps a failure to its own key.
    ///
    /// # Panics
    /// If the runtime cannot start a task, as Tokio cannot outside one.
    #[must_use = "dropping the collection stops it"]
    pub fn flat_map<C: Collection + Clone + 'static, Given: IntoIterator<Item = (K, V)>>(
        name: impl AsRef<str>,
        source: &C,
        function: impl Fn(&Inputs<'_>, &C::Key, &C::Value) -> Result<Given, Error> + Send + 'static,
    ) -> Self {
        let function = Box::new(move |inputs: &Inputs<'_>, _: &[C], key: &C::Key, row: &C::Row| {
            Ok(function(inputs, key, row.borrow())?
                .into_iter()
                .map(|(key, value)| (key, Arc::new(value)))
                .collect())
        });
        Self::start(name.as_ref(), Recipe { sources: vec![source.clone()], function, own_key: None })
    }

    /// The rows of all `sources`, shared and not copied.
    ///
    /// If several have one key, the earliest source wins, and the key shows among the [conflicts](Self::conflicts).
    ///
    /// # Panics
    /// If the runtime cannot start a task, as Tokio cannot outside one.
    #[must_use = "dropping the collection stops it"]
    pub fn merge<'a, C: Collection<Key = K, Row = Arc<V>> + Clone + 'static>(
        name: impl AsRef<str>,
        sources: impl IntoIterator<Item = &'a C>,
    ) -> Self {
        let function = Box::new(|inputs: &Inputs<'_>, earlier: &[C], key: &K, row: &Arc<V>| {
            // If an earlier source cannot tell whether it has this key, the winner is not known.
            let mut errors = earlier.iter().filter_map(|source| inputs.get_by(source, key).err());
            match errors.find(|error| error.kind() != ErrorKind::Unwatched) {
                Some(error) => Err(error),
                None => Ok(vec![(key.clone(), Arc::clone(row))]),
            }
        });
        let recipe =
            Recipe { sources: sources.into_iter().cloned().collect(), function, own_key: Some(K::clone) };
        Self::start(name.as_ref(), recipe)
    }

    fn start<C: Collection + Clone + 'static>(name: &str, recipe: Recipe<C, K, V>) -> Self {
        let ((output, requests), (abort, registration)) = (Output::new(name), AbortHandle::new_pair());
        let task = Task::<C, K, V, R>::new(recipe, output.clone(), requests, abort.clone());
        R::spawn(Abortable::new(task.run(), registration).map(drop).boxed());
        Self(Arc::new(Handle { output, abort }), PhantomData)
    }
}

impl<V: PartialEq + Send + Sync + 'static, R: Runtime> Derived<(), V, R> {
    /// One [value](Self::value) that is computed from whole collections. Its key is `()`. Otherwise it is as
    /// [`map`](Self::map).
    ///
    /// # Panics
    /// If the runtime cannot start a task, as Tokio cannot outside one.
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
