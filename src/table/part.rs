//! The part of a value that a reader depends on.

use std::{
    any::Any,
    borrow::Borrow,
    fmt,
    hash::{Hash, Hasher},
    sync::Arc,
};

/// A projection of values `V`, with its result's type erased. Parts are equal if their functions are.
#[doc(hidden)]
pub struct Part<V>(Arc<dyn Projection<V>>);

trait Projection<V>: Any + Send + Sync {
    fn differs(&self, old: &V, new: &V) -> bool;
    fn address(&self) -> usize;
}

impl<V: Borrow<T>, T: 'static, P: PartialEq + 'static> Projection<V> for fn(&T) -> P {
    fn differs(&self, old: &V, new: &V) -> bool {
        self(old.borrow()) != self(new.borrow())
    }

    fn address(&self) -> usize {
        *self as usize
    }
}

impl<V: 'static> Part<V> {
    /// `project` captures nothing, so that one test of a change serves all who read this part.
    pub fn new<T: 'static, P: PartialEq + 'static>(project: fn(&T) -> P) -> Self
    where
        V: Borrow<T>,
    {
        Self(Arc::new(project))
    }

    pub(super) fn differs(&self, old: &V, new: &V) -> bool {
        self.0.differs(old, new)
    }
}

impl<V: 'static> PartialEq for Part<V> {
    // Functions with the same code may share an address, though their results compare in different ways.
    fn eq(&self, other: &Self) -> bool {
        let identity = |part: &Self| (part.0.address(), (&*part.0 as &dyn Any).type_id());
        identity(self) == identity(other)
    }
}

impl<V: 'static> Hash for Part<V> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.address().hash(state);
    }
}

impl<V> Clone for Part<V> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<V> fmt::Debug for Part<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Part").finish_non_exhaustive()
    }
}
