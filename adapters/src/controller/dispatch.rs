//! Passes the updates of a controller's sources to its scheduler, and begins and ends the runs.

use super::handle::ControllerHandle;
use crate::{
    cache::{Cache, Update},
    collection::{Followed, shows},
    error::Error,
    object::Watchable,
    observe::{Cause, CauseKind},
    reads::{Attachment, Origin, Reads, Triggers, Wakeups},
};
use kube_lockfree_core::{
    KeyRef, ObjectKey,
    queue::{Priority, Work},
    schedule::{Consumer, Ended, Ending, Scheduler},
    table::TermSpace,
};
use std::{
    collections::HashMap,
    mem, slice,
    sync::{Arc, atomic::Ordering::Relaxed},
    task::{Context, Poll},
    time::Duration,
};

/// The most updates that are taken from one source before the others have their turn.
const UPDATES_IN_A_TURN: usize = 256;

pub(crate) struct Dispatcher<K: Watchable> {
    pub(crate) owners: Cache<K>,
    pub(crate) handle: ControllerHandle,
    pub(crate) wakeups: Wakeups,
    pub(crate) attachment: Arc<Attachment>,
    sources: Vec<Triggers>,
    /// The sources that reconciles have opened by reading.
    new_sources: Consumer<Triggers>,
    /// Objects whose deletion may have been missed.
    to_check: Vec<ObjectKey>,
    /// How many relists each cache had had at the last look for vanished children.
    relists: HashMap<TermSpace, u64>,
}

impl<K: Watchable> Dispatcher<K> {
    pub(super) fn new(
        owners: Cache<K>,
        handle: ControllerHandle,
        mut sources: Vec<Triggers>,
        debounce: Duration,
        skips_own_writes: bool,
    ) -> Self {
        let (new_sources, everybody) = (Consumer::default(), owners.clone());
        let attachment =
            Attachment::new(new_sources.producer(), handle.0.graph.get().cloned(), skips_own_writes);
        attachment.add_input(owners.probe());
        sources.insert(0, own_triggers(&owners));
        let wakeups = Wakeups {
            scheduler: Scheduler::new(debounce, skips_own_writes),
            everybody: Box::new(move || Box::new(everybody.keys())),
            deleted: Vec::new(),
            has_missed_deletes: false,
        };
        Self {
            owners,
            handle,
            wakeups,
            attachment: Arc::new(attachment),
            sources,
            new_sources,
            to_check: Vec::new(),
            relists: HashMap::new(),
        }
    }

    pub(crate) fn scheduler(&mut self) -> &mut Scheduler<Cause> {
        &mut self.wakeups.scheduler
    }

    /// Gives each source a turn, and says whether any may have more. An error says that a collection has stopped, so
    /// that the controller could only go on with stale data.
    pub(crate) fn take_updates(&mut self, cx: &mut Context<'_>) -> Result<bool, Error> {
        self.new_sources.register(cx.waker());
        self.new_sources.take_all(&mut self.sources);
        let mut outcome: Result<bool, Error> = Ok(false);
        self.sources.retain_mut(|source| {
            for _ in 0..UPDATES_IN_A_TURN {
                match source(cx, &mut self.wakeups) {
                    Poll::Ready(Some(Ok(()))) => {}
                    Poll::Ready(Some(Err(error))) => outcome = Err(error),
                    Poll::Ready(None) => return false,
                    Poll::Pending => return true,
                }
            }
            if let Ok(has_more) = &mut outcome {
                *has_more = true;
            }
            true
        });
        self.look_for_missed_deletes();
        if let Some(graph) = &self.attachment.graph {
            for object in &self.wakeups.deleted {
                graph.remove_owner(object);
            }
        }
        Ok(outcome? | self.scheduler().queue().collect() | !self.to_check.is_empty())
    }

    fn look_for_missed_deletes(&mut self) {
        if mem::take(&mut self.wakeups.has_missed_deletes) {
            self.to_check = self.scheduler().objects();
        }
        if !self.to_check.is_empty() {
            for object in self.to_check.split_off(self.to_check.len().saturating_sub(UPDATES_IN_A_TURN)) {
                self.forget_if_gone(&object);
            }
            if self.to_check.is_empty() {
                self.to_check = Vec::new();
            }
        }
    }

    /// Wakes those who have created an object that a relist has not brought. If it was deleted during the disconnect,
    /// no event will say so.
    pub(super) fn look_for_vanished_children(&mut self) {
        let earlier = mem::take(&mut self.relists);
        for (space, input) in self.attachment.inputs.snapshot() {
            let relists = input.cache().map_or(0, |cache| cache.relists());
            self.relists.insert(space, relists);
            if relists > earlier.get(&space).copied().unwrap_or(0) {
                let cause = Cause::new(CauseKind::Recovery, input.name());
                self.scheduler().trigger_creators(|write| !shows(&input, write), &cause);
            }
        }
    }

    pub(super) fn forget_if_gone(&mut self, object: &ObjectKey) {
        if self.owners.objects().read(|owners| owners.get(object).is_none()) {
            self.wakeups.forget(object);
        }
    }

    /// The object to reconcile. One that is absent or undecodable is passed over, and triggers itself later.
    pub(crate) fn load(&mut self, key: &ObjectKey) -> Option<Arc<K>> {
        let object = self.owners.objects().get(key);
        if object.is_some() && self.owners.undecodables().read(|all| all.is_empty() || all.get(key).is_none())
        {
            return object;
        }
        self.scheduler().pass_over(key);
        None
    }

    pub(crate) fn begin(&mut self, work: Work<ObjectKey, Cause>) -> Reads {
        let name = self.owners.name();
        let timer =
            |is_retry: bool| Cause::new(if is_retry { CauseKind::Retry } else { CauseKind::Requeue }, name);
        Reads::new(self.wakeups.scheduler.begin(work, timer), &self.attachment)
    }

    pub(crate) fn end(&mut self, reads: &Reads, ending: Ending) -> Ended {
        let ended = self.scheduler().end(reads.object(), ending);
        if ended != Ended::Deleted {
            self.put_in_graph(reads);
        }
        ended
    }

    /// Replaces the edges of the run's object.
    pub(crate) fn put_in_graph(&self, reads: &Reads) {
        if let Some((graph, labels)) = self.attachment.graph.as_ref().zip(reads.labels()) {
            graph.replace(reads.object().clone(), labels);
        }
    }

    pub(crate) fn count_edges(&mut self) -> usize {
        let edges = self.scheduler().dependencies.edges();
        self.handle.0.edges.store(edges, Relaxed);
        edges
    }
}

fn own_triggers<K: Watchable>(owners: &Cache<K>) -> Triggers {
    Origin::of(owners).follow(owners.filtered_updates(), |wakeups, origin, update| {
        let cause = |key: &ObjectKey| Cause::of_object(CauseKind::OwnChange, &origin.name, Some(key));
        match update {
            Update::Initial(_) => wakeups.wake_all(&origin.name, CauseKind::Start),
            Update::Resync(_) => wakeups.has_missed_deletes = true,
            // If a new owner of that name loses dependencies too, its own addition is still to come.
            Update::Changed(change) if change.new_value().is_none() => wakeups.forget(change.key()),
            Update::Changed(change) => wakeups.scheduler.trigger(
                slice::from_ref(change.key()),
                Some(Priority::High),
                || origin.transition(&change),
                || cause(change.key()),
            ),
            // Whatever the filter says of the mended object, its requeues were lost while it was bad.
            Update::Upset(upset) => wakeups.scheduler.trigger(
                slice::from_ref(&upset.key),
                Some(Priority::High),
                || None,
                || cause(&upset.key),
            ),
            _ => {}
        }
    })
}

/// The key under which the cache holds an object. Otherwise a cluster-scoped one that is triggered with a namespace
/// would have two. An absent one triggers itself when it comes.
pub(super) fn resolve<K: Watchable>(owners: &Cache<K>, key: KeyRef<'_>) -> Option<ObjectKey> {
    owners.objects().read(|all| Some(key.candidates().find_map(|key| all.get_key_value(&key))?.0.clone()))
}
