//! Takes the failure of a packed object's `unpack` to the cache that holds it, whoever has called that.
//!
//! In a transform or an index function the object is not in its table yet, so the failure becomes that function's.
//! Anywhere else the object is looked for in every cache, as a pointer to its own would cost each object a word.

use super::Objects;
use kube_lockfree_core::{Error, SnapshotMap, table::TermSpace};
use std::{
    any::Any,
    cell::RefCell,
    sync::{Arc, LazyLock, Weak},
};

static TABLES: LazyLock<SnapshotMap<TermSpace, Weak<dyn Any + Send + Sync>>> =
    LazyLock::new(SnapshotMap::new);

thread_local! {
    /// The outcome so far of each [`catching`] that this thread is in.
    static CAUGHT: RefCell<Vec<Result<(), Error>>> = const { RefCell::new(Vec::new()) };
}

/// Has failures reach a cache's table, until it is dropped.
pub(crate) struct Registration(TermSpace);

impl Registration {
    pub(crate) fn of<K: Send + Sync + 'static>(objects: &Arc<Objects<K>>) -> Self {
        TABLES.insert(objects.term_space(), Arc::downgrade(objects) as _);
        Self(objects.term_space())
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        TABLES.remove(&self.0);
    }
}

/// Runs a caller's function on an object, and fails if that did not unpack.
pub(crate) fn catching<T>(function: impl FnOnce() -> T) -> Result<T, Error> {
    /// Ends the call even if the function panics.
    struct Call;

    impl Drop for Call {
        fn drop(&mut self) {
            CAUGHT.with_borrow_mut(Vec::pop);
        }
    }

    CAUGHT.with_borrow_mut(|calls| calls.push(Ok(())));
    let (_call, result) = (Call, function());
    CAUGHT.with_borrow(|calls| calls.last().cloned()).transpose().map(|_| result)
}

/// Says that the object which `error` names is no valid one, in each cache where it `is_that` state.
#[cfg(feature = "packed")]
pub(crate) fn report<K: Send + Sync + 'static>(error: &Error, is_that: impl Fn(&K) -> bool) {
    if CAUGHT.with_borrow_mut(|calls| calls.last_mut().map(|outcome| *outcome = Err(error.clone()))).is_some()
    {
        return;
    }
    let (namespace, name) = error.object().unwrap_or_default();
    for table in TABLES.snapshot().values().filter_map(|table| table.upgrade()?.downcast::<Objects<K>>().ok())
    {
        table.fail_row(&kube_lockfree_core::KeyRef { namespace, name }, |object| is_that(object), error);
    }
}
