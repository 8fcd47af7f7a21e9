//! A caller's test of a value, in a form that can be compared.

use super::term::{Term, TermSpace};
use std::{any::Any, hash::Hash, ptr};

/// A [`Predicate`] with its argument's type erased.
pub(super) trait Filter<V>: Send + Sync {
    fn passes(&self, value: &V) -> bool;
    fn term(&self, space: TermSpace) -> Term;
    fn equals(&self, other: &dyn Any) -> bool;
    fn as_any(&self) -> &dyn Any;
}

pub(super) struct Predicate<A, V> {
    pub(super) argument: A,
    pub(super) passes: fn(&A, &V) -> bool,
}

impl<A: Hash + Eq + Send + Sync + 'static, V: 'static> Filter<V> for Predicate<A, V> {
    fn passes(&self, value: &V) -> bool {
        (self.passes)(&self.argument, value)
    }

    fn term(&self, space: TermSpace) -> Term {
        space.term((&self.argument, self.passes))
    }

    // One function may have several addresses. Its queries are then tracked apart, which is only slower.
    fn equals(&self, other: &dyn Any) -> bool {
        other.downcast_ref().is_some_and(|other: &Self| {
            ptr::fn_addr_eq(self.passes, other.passes) && self.argument == other.argument
        })
    }

    fn as_any(&self) -> &dyn Any {
        self
    }
}
