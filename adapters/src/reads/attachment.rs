//! Ties a tracker to one controller, and subscribes that to the caches which its reconciles read.

use super::wakeups::{Triggers, Wakeups};
use crate::{
    cache::{Cache, Update, cause_of},
    object::Watchable,
    observe::{Cause, CauseKind},
    watch::{Notice, Readers},
};
use futures::{StreamExt, stream};
use kube_lockfree_core::{
    SnapshotSet,
    source::{self, Receiver, Sender},
    table::{Term, TermSpace},
};
use std::{
    hash::Hash,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

/// What `readers` of a cache depend on, besides the objects that they read.
pub(super) fn topic(cache: TermSpace, readers: &Readers<impl Hash>) -> Term {
    cache.term(("coverage", readers))
}

/// What a tracker knows of its controller.
pub(super) struct Attachment {
    name: Arc<str>,
    pub(super) wakeups: Arc<Wakeups>,
    caches: Arc<SnapshotSet<TermSpace>>,
    to_controller: Sender<Triggers>,
    keeps_graph: AtomicBool,
    has_ended: AtomicBool,
    has_logged_its_end: AtomicBool,
}

/// The controller's end of an attachment. Dropping it says that the controller has ended.
pub(crate) struct Inlet {
    /// The triggers of each cache that is read.
    pub(crate) sources: Receiver<Triggers>,
    attachment: Arc<Attachment>,
}

impl Inlet {
    pub(crate) fn wakeups(&self) -> &Arc<Wakeups> {
        &self.attachment.wakeups
    }
}

impl Drop for Inlet {
    fn drop(&mut self) {
        self.attachment.has_ended.store(true, Relaxed);
        self.attachment.wakeups.lock().end_leases();
    }
}

impl Attachment {
    pub(super) fn new<K: Watchable>(owners: &Cache<K>) -> (Arc<Self>, Inlet) {
        let (name, owners) = (Arc::clone(owners.name()), owners.clone());
        let wakeups = Arc::new(Wakeups::new(move || Box::new(owners.keys())));
        let (to_controller, sources) = source::channel("tracked caches", usize::MAX);
        let (caches, keeps_graph, has_ended, has_logged_its_end) = Default::default();
        let attachment = Arc::new(Self {
            name,
            wakeups,
            caches,
            to_controller,
            keeps_graph,
            has_ended,
            has_logged_its_end,
        });
        (Arc::clone(&attachment), Inlet { sources, attachment })
    }

    pub(super) fn keep_graph(&self) {
        self.keeps_graph.store(true, Relaxed);
    }

    pub(super) fn keeps_graph(&self) -> bool {
        self.keeps_graph.load(Relaxed)
    }

    pub(super) fn has_ended(&self) -> bool {
        self.has_ended.load(Relaxed)
    }

    /// Logs, once, if there is no controller.
    pub(super) fn check(&self) {
        if self.has_ended() && !self.has_logged_its_end.swap(true, Relaxed) {
            tracing::error!(
                source = %self.name,
                "this tracker's reads trigger nothing: its builder was dropped or its controller has ended. \
                 `Tracker::controller` gives it a new one"
            );
        }
    }

    pub(super) fn subscribe_to<Input: Watchable>(&self, input: &Cache<Input>) {
        self.check();
        let cache = input.objects().term_space();
        if self.has_ended() || self.caches.contains(&cache) {
            return;
        }
        // Subscribe before saying so: whoever finds the cache in the set reads it at once.
        let updates = input.updates();
        if !self.caches.insert(cache) {
            return;
        }
        let on_update = move |wakeups: &Wakeups, name: &Arc<str>, update| wake(wakeups, name, cache, update);
        let triggers = self.wakeups.follow(input.name(), updates, on_update);
        let (wakeups, caches) = (Arc::clone(&self.wakeups), Arc::clone(&self.caches));
        let name = Arc::clone(input.name());
        // The cache was dropped. Its readers may have another to read in its place.
        let end = stream::once(async move {
            caches.remove(&cache);
            let notice = Notice::Outdated(Readers::ALL.into(), CauseKind::Failure);
            wake::<Input>(&wakeups, &name, cache, Update::Notice(notice));
            Ok(())
        });
        self.to_controller.send(triggers.chain(end).boxed()).ok();
    }
}

fn wake<Input: Watchable>(wakeups: &Wakeups, name: &Arc<str>, cache: TermSpace, update: Update<Input>) {
    match update {
        Update::Changed(changed) => wakeups.lock().wake_because(&changed, || cause_of(&changed, name)),
        Update::Notice(Notice::Outdated(readers, kind)) => {
            for readers in &*readers {
                wakeups.lock().wake_topic(topic(cache, readers), || Cause::new(kind, name));
            }
        }
        Update::Voided(lease) => wakeups.lock().wake_topic(lease, || Cause::new(CauseKind::Recovery, name)),
        Update::Upset(upset) => {
            let cause = || Cause::of_object(CauseKind::Changed, name, &upset.key);
            wakeups.lock().wake_key(cache, &upset.key, cause);
            for terms in &upset.states {
                wakeups.lock().wake_for_unknown::<Arc<Input>>(cache, terms.as_deref(), cause);
            }
        }
        _ => {}
    }
}
