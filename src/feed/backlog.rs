//! The commits that wait for one subscriber.

use crate::take_cell::TakeCell;
use derive_where::derive_where;
use std::{collections::VecDeque, iter, sync::Arc};

/// A stack that writers share and push onto, and that its subscriber empties in place.
///
/// A link that was taken holds nothing, not even the links below it, and so ends the stack.
#[derive_where(Clone)]
pub(super) struct Backlog<T>(Option<Arc<TakeCell<(T, Self)>>>);

impl<T> Backlog<T> {
    pub(super) const EMPTY: Self = Self(None);

    pub(super) fn pushed(&self, item: T) -> Self {
        Self(Some(Arc::new(TakeCell::new((item, self.clone())))))
    }

    /// Takes all that was not taken before, oldest first.
    pub(super) fn take(&self) -> VecDeque<T> {
        let mut rest = self.0.clone();
        let newest_first = iter::from_fn(|| {
            let (item, mut below) = rest.take()?.take()?;
            rest = below.0.take();
            Some(item)
        });
        let mut items = Vec::from_iter(newest_first);
        items.reverse();
        items.into()
    }
}

impl<T> Drop for Backlog<T> {
    // A loop, because the derived recursion would overflow the call stack.
    fn drop(&mut self) {
        let mut rest = self.0.take();
        while let Some((_, mut below)) = rest.and_then(Arc::into_inner).and_then(|link| link.take()) {
            rest = below.0.take();
        }
    }
}
