//! What a table tells those who follow it.

use super::{errors::ErrorChange, row::RowChange, term::Term};
use crate::{Error, coverage::CoverageChange};
use std::sync::Arc;

/// One step from a table's state to the next, from [`Table::updates`](super::Table::updates).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Update<K, V> {
    /// A row was added, replaced or removed.
    Row(RowChange<K, V>),
    /// A row's error has changed.
    Error(Arc<ErrorChange<K>>),
    /// The coverage has changed.
    Coverage(CoverageChange),
    /// Something has gone wrong that subscribers should hear of. It changes no answer.
    Failed(Error),
    /// The holders of this [lease](crate::dependency::Lease) must read again.
    Voided(Term),
}
