//! What a cache's task writes and its handles read.

use super::contents::{Changed, Contents};
use crate::{Error, Stats, Watchable, observe::Counters, query::Identity, watch::Coverage};
use futures::{Stream, StreamExt, stream};
use kube_lockfree_core::{Feed, FeedEvent};
use std::sync::Arc;

/// What a cache tells its subscribers.
#[derive(Clone)]
pub(crate) enum Update<K> {
    Initial(Contents<K>),
    Resync(Contents<K>),
    Changed(Changed<K>),
    Failed(Error),
    /// A watch listed for the first time or was removed, so a refused read may now succeed.
    CoverageChanged,
    /// Always last.
    Stopped(Error),
}

pub(super) struct Shared<K: Watchable> {
    pub(super) id: Identity,
    pub(super) name: Arc<str>,
    pub(super) contents: Feed<Contents<K>, Update<K>>,
    pub(super) coverage: Coverage<K>,
    pub(super) counters: Counters,
    pub(super) lag_limit: usize,
}

impl<K: Watchable> Shared<K> {
    pub(super) fn announce(&self, update: Update<K>) {
        self.contents.update(move |contents| Some((contents.clone(), vec![update.clone()])));
    }

    pub(super) fn stop(&self, error: &Error) {
        self.coverage.mark_stopped(error.clone());
        let error = error.clone();
        self.contents.update(move |contents| {
            let mut next = contents.clone();
            next.stopped = Some(error.clone());
            Some((next, vec![Update::Stopped(error.clone())]))
        });
    }

    /// Subscribes now. The stream ends after `Stopped`, or when the cache is dropped.
    pub(super) fn updates(&self) -> impl Stream<Item = Update<K>> + Send + use<K> {
        let subscription = self.contents.subscribe_with_limit(self.lag_limit);
        stream::unfold(Some((subscription, None)), |state| async move {
            let (mut subscription, stopped) = state?;
            let update = match stopped {
                Some(error) => Update::Stopped(error),
                None => match subscription.next().await? {
                    FeedEvent::Initial(contents) => Update::Initial(contents),
                    FeedEvent::Resync(contents) => Update::Resync(contents),
                    FeedEvent::Change(update) => update,
                },
            };
            let next = match &update {
                Update::Stopped(_) => None,
                // The notice itself came before this subscriber, or was among those that it missed.
                Update::Initial(contents) | Update::Resync(contents) => {
                    Some((subscription, contents.stopped.clone()))
                }
                _ => Some((subscription, None)),
            };
            Some((update, next))
        })
    }

    pub(super) fn stats(&self) -> Stats {
        Stats {
            objects: self.contents.read(|contents| contents.objects.len()),
            watches: self.coverage.watches().len(),
            subscriber_lag: self.contents.max_lag(),
            ..self.counters.stats()
        }
    }
}
