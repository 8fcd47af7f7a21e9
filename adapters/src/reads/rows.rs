//! A reconcile's tracked reads of derived collections and plain tables.

use super::{follower::Follower, reconcile::Reads};
use crate::{collection::Rows, error::Error};
use kube_lockfree_core::{
    Equivalent,
    table::{Part, Query},
};
use std::{borrow::Borrow, hash::Hash};

impl Reads {
    /// Reads a row of a [derived collection](crate::Derived) or a table, and depends on it, even if it does not exist.
    ///
    /// Unless the row is there and current, it waits while the collection waits for an input to list.
    ///
    /// # Errors
    /// The reconcile is triggered again once there is an answer.
    ///
    /// - The [failure](crate::Derived::failures) of the source row that gives this row.
    /// - If there is no such row, as for [`Reads::list_rows`].
    pub async fn get_row<C: Rows, Q: Hash + Equivalent<C::Key> + ?Sized>(
        &self,
        rows: &C,
        key: &Q,
    ) -> Result<Option<C::Row>, Error> {
        self.answer(rows, None, None, || self.try_get_row(rows, key, None)).await
    }

    /// As [`Reads::get_row`], for a [part](Reads::get_part) of the row.
    ///
    /// # Errors
    /// As for [`Reads::get_row`].
    pub async fn get_row_part<C: Rows, Q: Hash + Equivalent<C::Key> + ?Sized, P: PartialEq + 'static>(
        &self,
        rows: &C,
        key: &Q,
        part: fn(&C::Value) -> P,
    ) -> Result<Option<P>, Error> {
        let tracked = Part::new(part);
        let row = self.answer(rows, None, None, || self.try_get_row(rows, key, Some(&tracked))).await?;
        Ok(row.map(|row| part(row.borrow())))
    }

    /// The rows of a derived collection or a table that `query` selects, in no particular order. It depends on the
    /// result.
    ///
    /// It waits while the collection waits for an input to list. A source row that fails is listed with its last rows.
    ///
    /// # Errors
    /// The error of a list across namespaces of the collection's source, or of an input that it needs, and
    /// [`Stopped`](crate::ErrorKind::Stopped).
    pub async fn list_rows<C: Rows>(
        &self,
        rows: &C,
        query: &Query<C::Row>,
    ) -> Result<Vec<(C::Key, C::Row)>, Error> {
        self.answer(rows, None, None, || self.try_list_rows(rows, query, None)).await
    }

    /// As [`Reads::list_rows`], for a [part](Reads::get_part) of each row.
    ///
    /// # Errors
    /// As for [`Reads::list_rows`].
    pub async fn list_row_parts<C: Rows, P: PartialEq + 'static>(
        &self,
        rows: &C,
        query: &Query<C::Row>,
        part: fn(&C::Value) -> P,
    ) -> Result<Vec<(C::Key, P)>, Error> {
        let selected =
            self.answer(rows, None, None, || self.try_list_rows(rows, query, Some(Part::new(part)))).await?;
        Ok(selected.into_iter().map(|(key, row)| (key, part(row.borrow()))).collect())
    }
}
