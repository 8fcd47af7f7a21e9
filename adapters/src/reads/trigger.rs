//! What the sources of a controller ask of it.

use crate::{
    cache::{Changed, Update},
    error::Error,
};
use futures::{Stream, StreamExt, stream::BoxStream};
use kube_lockfree_core::ledger::ObjectKey;
use std::sync::Arc;

pub(crate) enum Trigger {
    Objects(Vec<ObjectKey>),
    /// Changes were missed, and any object may have read them.
    Everything,
    /// A cache has stopped, so the controller could only go on with stale data.
    Stop(Error),
}

impl Trigger {
    /// An input's initial state needs no trigger: every object is reconciled after it is taken.
    pub(crate) fn for_update<K>(
        update: Update<K>,
        concerned_by: impl FnOnce(&Changed<K>) -> Vec<ObjectKey>,
    ) -> Option<Self> {
        match update {
            Update::Changed(changed) => Some(Self::Objects(concerned_by(&changed))),
            Update::Resync(_) => Some(Self::Everything),
            Update::Stopped(error) => Some(Self::Stop(error)),
            Update::Initial(_) | Update::Upset(_) | Update::Notice(_) => None,
        }
    }
}

/// The triggers of one source, logged under its name.
pub(crate) struct Triggers(pub(crate) BoxStream<'static, Trigger>);

impl Triggers {
    pub(crate) fn new(source: &Arc<str>, triggers: impl Stream<Item = Trigger> + Send + 'static) -> Self {
        let source = Arc::clone(source);
        let log = move |trigger: &Trigger| match trigger {
            Trigger::Objects(keys) if !keys.is_empty() => {
                tracing::trace!(%source, objects = keys.len(), "trigger")
            }
            Trigger::Everything => tracing::debug!(%source, "reconciling every object"),
            _ => {}
        };
        Self(triggers.inspect(log).boxed())
    }
}
