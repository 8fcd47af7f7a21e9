//! Subscribes a controller to the caches that its reconciles read.

use super::trigger::{Trigger, Triggers};
use crate::{
    cache::{Cache, Update},
    object::Watchable,
    watch::{Notice, Readers},
};
use futures::{Stream, StreamExt, future::ready, stream};
use kube_lockfree_core::{
    Feed, SnapshotSet,
    dependency::Dependencies,
    ledger::ObjectKey,
    source::{self, Receiver, Sender},
    table::{Term, TermSpace},
};
use std::{
    hash::Hash,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

/// What `readers` of a cache depend on, besides the objects that they read.
pub(super) fn topic(cache: TermSpace, readers: &Readers<impl Hash>) -> Term {
    cache.term(("coverage", readers))
}

/// What a tracker knows of its controller. It lives as long as that controller's [`Inlet`].
struct Attachment {
    caches: SnapshotSet<TermSpace>,
    to_controller: Sender<Triggers>,
}

/// Where a controller gets the triggers of each cache that is read.
pub(crate) struct Inlet {
    sources: Receiver<Triggers>,
    attachment: Arc<Attachment>,
}

impl Inlet {
    pub(crate) fn into_stream(self) -> impl Stream<Item = Triggers> {
        let Self { sources, attachment } = self;
        sources.map(move |Ok(triggers)| {
            let _kept_alive = &attachment;
            triggers
        })
    }
}

#[derive(Clone)]
pub(super) struct Subscriptions {
    pub(super) dependencies: Dependencies<ObjectKey>,
    shared: Arc<Shared>,
}

struct Shared {
    name: Arc<str>,
    attachment: Feed<Weak<Attachment>, ()>,
    has_logged_detachment: AtomicBool,
}

impl Subscriptions {
    pub(super) fn new(name: &Arc<str>) -> Self {
        let (attachment, has_logged_detachment) = Default::default();
        let shared = Shared { name: Arc::clone(name), attachment, has_logged_detachment };
        Self { dependencies: Dependencies::new(), shared: Arc::new(shared) }
    }

    pub(super) fn attach(&self) -> Inlet {
        let (to_controller, sources) = source::channel("tracked caches", usize::MAX);
        let attachment = Arc::new(Attachment { caches: SnapshotSet::new(), to_controller });
        if self.shared.attachment.read(|earlier| earlier.strong_count() > 0) {
            tracing::warn!(source = %self.shared.name, "a tracker was taken from a controller that has not ended");
        }
        let current = Arc::downgrade(&attachment);
        self.shared.attachment.update(move |_| Some((current.clone(), Vec::new())));
        self.shared.has_logged_detachment.store(false, Relaxed);
        Inlet { sources, attachment }
    }

    /// Logs, once, if there is no controller.
    pub(super) fn check_attached(&self) {
        self.attachment();
    }

    fn attachment(&self) -> Option<Arc<Attachment>> {
        let attachment = self.shared.attachment.read(Weak::upgrade);
        if attachment.is_none() && !self.shared.has_logged_detachment.swap(true, Relaxed) {
            tracing::error!(
                source = %self.shared.name,
                "this tracker's reads trigger nothing: its builder was dropped or its controller has ended. \
                 `Tracker::controller` gives it a new one"
            );
        }
        attachment
    }

    pub(super) fn add<Input: Watchable>(&self, input: &Cache<Input>) {
        let cache = input.objects().term_space();
        let Some(attachment) = self.attachment().filter(|it| !it.caches.contains(&cache)) else { return };
        // Subscribe before saying so: whoever finds the cache in the set reads it at once.
        let updates = input.updates();
        if !attachment.caches.insert(cache) {
            return;
        }
        let dependencies = self.dependencies.clone();
        let triggers = updates.filter_map(move |update| ready(trigger_for(update, cache, &dependencies)));
        let (dependencies, attached) = (self.dependencies.clone(), Arc::downgrade(&attachment));
        // The cache was dropped. Its readers may have another to read in its place.
        let end = stream::once(async move {
            attached.upgrade().into_iter().for_each(|attachment| _ = attachment.caches.remove(&cache));
            let everybody = [true, false].map(|were_answered| Readers::Anywhere { were_answered });
            rerun(&everybody, cache, &dependencies)
        });
        attachment.to_controller.send(Triggers::new(input.name(), triggers.chain(end))).ok();
    }
}

fn trigger_for<Input: Watchable>(
    update: Update<Input>,
    cache: TermSpace,
    dependencies: &Dependencies<ObjectKey>,
) -> Option<Trigger> {
    match update {
        Update::Notice(Notice::Outdated(readers)) => Some(rerun(&readers, cache, dependencies)),
        Update::Upset(upset) => {
            let readers_of = |terms: &Option<Vec<Term>>| {
                dependencies.readers_of_unknown::<Arc<Input>>(cache, &upset.key, terms.as_deref())
            };
            Some(Trigger::Objects(upset.states.iter().flat_map(readers_of).collect()))
        }
        other => Trigger::for_update(other, |changed| dependencies.readers_of(changed)),
    }
}

fn rerun(readers: &[Readers], cache: TermSpace, dependencies: &Dependencies<ObjectKey>) -> Trigger {
    Trigger::Objects(
        readers.iter().flat_map(|readers| dependencies.readers_of_topic(topic(cache, readers))).collect(),
    )
}
