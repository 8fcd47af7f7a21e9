//! The part of a value that a reader depends on.

use derive_where::derive_where;
use std::{any::TypeId, sync::Arc};

type Differs<V> = dyn Fn(&V, &V) -> bool + Send + Sync;

/// A projection of values `V`, with its result's type erased. Parts are equal if their functions are.
#[derive_where(Clone, PartialEq, Hash)]
pub(crate) struct Part<V> {
    /// Functions with the same code may share an address, though their results compare in different ways.
    function: (usize, TypeId),
    #[derive_where(skip)]
    pub(super) differs: Arc<Differs<V>>,
}

impl<V: 'static> Part<V> {
    /// `project` captures nothing, so that one test of a change serves all who read this part.
    pub(crate) fn new<P: PartialEq + 'static>(project: fn(&V) -> P) -> Self {
        let differs = Arc::new(move |old: &V, new: &V| project(old) != project(new));
        Self { function: (project as usize, TypeId::of::<P>()), differs }
    }
}
