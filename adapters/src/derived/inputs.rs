//! What a derived collection's function reads through.

use super::wiring::Wiring;
use crate::{
    cache::Cache,
    collection::{Collection, Rows, scope},
    error::{Error, ErrorKind},
    object::Watchable,
    query::Query,
    reads::{Answer, Follower, Selected},
};
use kube_lockfree_core::{
    Equivalent, KeyRef,
    dependency::Reads,
    derivation::RowId,
    table::{self, Part, TermSpace},
};
use std::{
    borrow::Borrow,
    cell::{Cell, RefCell},
    fmt,
    hash::Hash,
    sync::Arc,
    task::Poll,
};

/// The tracked reads of one run of a [derived collection](crate::Derived)'s function.
///
/// They are those of [`Reads`](crate::Reads), with these differences:
///
/// - None waits. Where an input has yet to list, the read fails with [`Unlisted`](ErrorKind::Unlisted).
/// - Lists are sorted by key, so that a result does not depend on the order of events.
/// - A list across namespaces has the last objects of those that the server refuses.
/// - A derived collection can be read only if it was made before this one. Otherwise the read fails with
///   [`Cycle`](ErrorKind::Cycle).
///
/// The function may handle a read's error if its kind is `Unwatched`, `Failed`, or one object's `Undecodable`. After
/// any other, the run counts as failed whatever it returns, as an input that is unlisted or refused is not an empty
/// one.
pub struct Inputs<'a> {
    reads: Reads<RowId>,
    /// That of the collection being computed.
    space: TermSpace,
    wiring: RefCell<&'a mut Wiring>,
    fatal: Cell<Option<Error>>,
}

impl Inputs<'_> {
    /// As [`Reads::get`](crate::Reads::get).
    pub fn get<K: Watchable>(
        &self,
        cache: &Cache<K>,
        namespace: &str,
        name: &str,
    ) -> Result<Option<Arc<K>>, Error> {
        self.settle(cache, Some(namespace), self.try_get(cache, KeyRef { namespace, name }, None))
    }

    /// As [`Reads::get_part`](crate::Reads::get_part).
    pub fn get_part<K: Watchable, P: PartialEq + 'static>(
        &self,
        cache: &Cache<K>,
        namespace: &str,
        name: &str,
        part: fn(&K) -> P,
    ) -> Result<Option<P>, Error> {
        let answer = self.try_get(cache, KeyRef { namespace, name }, Some(&Part::new(part)));
        Ok(self.settle(cache, Some(namespace), answer)?.as_deref().map(part))
    }

    /// As [`Reads::list`](crate::Reads::list).
    pub fn list<K: Watchable>(&self, cache: &Cache<K>, query: &Query<K>) -> Result<Vec<Arc<K>>, Error> {
        let objects = self.sorted(cache, query.namespace(), self.try_list(cache, query, None))?;
        Ok(objects.into_iter().map(|(_, object)| object).collect())
    }

    /// As [`Reads::list_parts`](crate::Reads::list_parts).
    pub fn list_parts<K: Watchable, P: PartialEq + 'static>(
        &self,
        cache: &Cache<K>,
        query: &Query<K>,
        part: fn(&K) -> P,
    ) -> Result<Vec<P>, Error> {
        let objects =
            self.sorted(cache, query.namespace(), self.try_list(cache, query, Some(&Part::new(part))))?;
        Ok(objects.iter().map(|(_, object)| part(object)).collect())
    }

    /// As [`Reads::is_absent`](crate::Reads::is_absent).
    pub fn is_absent<K: Watchable>(&self, cache: &Cache<K>) -> Result<bool, Error> {
        self.settle(cache, None, self.try_is_absent(cache))
    }

    /// As [`Reads::get_row`](crate::Reads::get_row).
    pub fn get_row<C: Rows, Q: Hash + Equivalent<C::Key> + ?Sized>(
        &self,
        rows: &C,
        key: &Q,
    ) -> Result<Option<C::Row>, Error> {
        self.rule_out_a_cycle(rows)?;
        self.settle(rows, None, self.try_get_row(rows, key, None))
    }

    /// As [`Reads::get_row_part`](crate::Reads::get_row_part).
    pub fn get_row_part<C: Rows, Q: Hash + Equivalent<C::Key> + ?Sized, P: PartialEq + 'static>(
        &self,
        rows: &C,
        key: &Q,
        part: fn(&C::Value) -> P,
    ) -> Result<Option<P>, Error> {
        self.rule_out_a_cycle(rows)?;
        let row = self.settle(rows, None, self.try_get_row(rows, key, Some(&Part::new(part))))?;
        Ok(row.map(|row| part(row.borrow())))
    }

    /// As [`Reads::list_rows`](crate::Reads::list_rows).
    pub fn list_rows<C: Rows>(&self, rows: &C, query: &table::Query<C::Row>) -> Result<Selected<C>, Error> {
        self.rule_out_a_cycle(rows)?;
        self.sorted(rows, None, self.try_list_rows(rows, query, None))
    }

    /// As [`Reads::list_row_parts`](crate::Reads::list_row_parts).
    pub fn list_row_parts<C: Rows, P: PartialEq + 'static>(
        &self,
        rows: &C,
        query: &table::Query<C::Row>,
        part: fn(&C::Value) -> P,
    ) -> Result<Vec<(C::Key, P)>, Error> {
        self.rule_out_a_cycle(rows)?;
        let selected = self.sorted(rows, None, self.try_list_rows(rows, query, Some(Part::new(part))))?;
        Ok(selected.into_iter().map(|(key, row)| (key, part(row.borrow()))).collect())
    }

    /// Runs `function` for one source row of the collection whose table has this `space`.
    pub(super) fn run<T>(
        reads: Reads<RowId>,
        space: TermSpace,
        wiring: &mut Wiring,
        function: impl FnOnce(&Inputs<'_>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let inputs = Inputs { reads, space, wiring: RefCell::new(wiring), fatal: Cell::new(None) };
        let result = function(&inputs);
        inputs.fatal.into_inner().map_or(result, Err)
    }

    /// Every edge then leads to an older collection.
    fn rule_out_a_cycle<C: Rows>(&self, rows: &C) -> Result<(), Error> {
        if C::IS_DERIVED && rows.table().term_space() >= self.space {
            let message = "only a collection that is made after it may read it";
            return Err(self.note(Error::new(ErrorKind::Cycle, rows.probe().name(), message)));
        }
        Ok(())
    }

    fn settle<T>(
        &self,
        input: &impl Collection,
        namespace: Option<&str>,
        answer: Answer<T>,
    ) -> Result<T, Error> {
        let Poll::Ready(answer) = answer else {
            self.follow(input);
            self.reads.depend_on(self.wiring.borrow_mut().wait_for(input, scope(namespace)));
            return Err(self.note(Error::new(
                ErrorKind::Unlisted,
                input.probe().name(),
                "it has yet to list",
            )));
        };
        answer.map_err(|error| self.note(error))
    }

    fn sorted<C: Collection>(
        &self,
        input: &C,
        namespace: Option<&str>,
        answer: Answer<Selected<C>>,
    ) -> Result<Selected<C>, Error> {
        let mut selected = self.settle(input, namespace, answer)?;
        selected.sort_unstable_by(|(one, _), (other, _)| one.cmp(other));
        Ok(selected)
    }

    fn note(&self, error: Error) -> Error {
        let may_be_handled = match error.kind() {
            ErrorKind::Unwatched | ErrorKind::Failed => true,
            // With no object, it is a whole list that cannot be read.
            ErrorKind::Undecodable => error.object().is_some(),
            _ => false,
        };
        if !may_be_handled {
            self.fatal.set(self.fatal.take().or_else(|| Some(error.clone())));
        }
        error
    }
}

impl Follower for Inputs<'_> {
    type Reader = RowId;

    const LEAVES_OUT_REFUSED: bool = false;

    fn reads(&self) -> &Reads<RowId> {
        &self.reads
    }

    fn follow(&self, input: &impl Collection) {
        self.wiring.borrow_mut().follow(input);
    }
}

impl fmt::Debug for Inputs<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Inputs").finish_non_exhaustive()
    }
}
