//! What a derived collection's function reads through.

use super::{derivation::RowId, wiring::Wiring};
use crate::{
    Equivalent, Error, ErrorKind, KeyRef, ObjectKey,
    collection::{AnyState, Collection, Items, Tracker},
    dependency::Reads,
    error::Class,
    key::with_namespace_of,
    table::{Query, Term},
};
use std::{
    cell::{OnceCell, RefCell},
    hash::Hash,
};

/// The tracked reads of one run of a [derived collection](super::Derived)'s function.
///
/// They are those of [`Reads`](crate::Reads), with these differences:
///
/// - None waits. Where an input has yet to list, the read fails with [`Unlisted`](ErrorKind::Unlisted).
/// - All of them see the same state of each input, and so of all that it is derived from.
/// - Lists are sorted by key, so that a result does not depend on the order of events.
/// - A derived collection can be read only if it was made before this one. Otherwise the read fails with
///   [`Cycle`](ErrorKind::Cycle).
///
/// The function may handle a read's error if that is `Unwatched`, or one row's `Undecodable`, `Failed` or `Panicked`.
/// After any other, the run counts as failed whatever it returns, as an input that is unlisted or refused is not an
/// empty one.
pub struct Inputs<'a> {
    pub(super) reads: Reads<RowId>,
    pub(super) namespace: &'a str,
    pub(super) uid: &'a dyn Fn() -> Option<Term>,
    pub(super) wiring: RefCell<&'a mut Wiring>,
    /// The first error that the function may not handle.
    pub(super) fatal: OnceCell<Error>,
}

impl Inputs<'_> {
    /// As [`Reads::get`](crate::Reads::get).
    ///
    /// # Errors
    /// As for that.
    pub fn get<C: Collection<Key = ObjectKey>>(
        &self,
        from: &C,
        namespace: &str,
        name: &str,
    ) -> Result<Option<C::Output>, Error> {
        self.checked(self.try_get(from, KeyRef { namespace, name }))
    }

    /// As [`Reads::get_by`](crate::Reads::get_by).
    ///
    /// # Errors
    /// As for that.
    pub fn get_by<C, Q>(&self, from: &C, key: &Q) -> Result<Option<C::Output>, Error>
    where
        C: Collection,
        Q: Hash + Equivalent<C::Key> + ToOwned<Owned = C::Key> + ?Sized,
    {
        self.checked(with_namespace_of(key, |namespace| self.try_get_by(from, key, namespace)))
    }

    /// As [`Reads::list`](crate::Reads::list).
    ///
    /// # Errors
    /// As for that.
    pub fn list<C: Collection>(&self, from: &C, query: &Query<C::Value>) -> Result<Items<C>, Error> {
        self.checked(self.try_list(from, query))
    }

    /// As [`Reads::is_absent`](crate::Reads::is_absent).
    ///
    /// # Errors
    /// As for that.
    pub fn is_absent(&self, cache: &impl Collection) -> Result<bool, Error> {
        self.checked(self.try_is_absent(cache))
    }

    fn checked<T>(&self, answer: Result<T, Error>) -> Result<T, Error> {
        answer.inspect_err(|error| {
            if error.class() != Class::BadRow && error.kind() != ErrorKind::Unwatched {
                self.fatal.get_or_init(|| error.clone());
            }
        })
    }
}

impl Tracker for Inputs<'_> {
    type Reader = RowId;

    const SORTS: bool = true;

    fn reads(&self) -> &Reads<RowId> {
        &self.reads
    }

    fn object(&self) -> (&str, Option<Term>) {
        (self.namespace, (self.uid)())
    }

    fn state_in_cut(&self, input: &impl Collection) -> Result<Option<AnyState>, Error> {
        self.wiring.borrow_mut().follow(input).map(Some)
    }
}

opaque_debug!(Inputs<'a>);
