//! A signal that is given once, and that any number of tasks can wait for.

use crate::Feed;
use futures::StreamExt;
use std::sync::Arc;

/// Clones are the same latch, and are equal.
#[derive(Clone, Debug, Default)]
pub(crate) struct Latch(Arc<Feed<(), ()>>);

impl Latch {
    pub(crate) fn release(&self) {
        self.0.close();
    }

    pub(crate) async fn released(self) {
        self.0.subscribe().count().await;
    }
}

impl PartialEq for Latch {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Latch {}
