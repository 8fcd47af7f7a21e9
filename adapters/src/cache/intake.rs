//! Takes a cache's records through its ledger, its hook and its table.

use super::{
    hook::{Hook, Offer},
    transform::Transforms,
    update::{Objects, Update, with_sizes},
};
use crate::{
    object::{Named, Stored, Watchable},
    observe::Stats,
    watch::{Consumer, Notice, Status, WatchId, WatchInfo},
};
use futures::channel::oneshot;
use kube_lockfree_core::{
    Observation,
    ledger::{Incoming, Ledger, ObjectKey, Outcome, Record, Sink, Write},
};
use std::{convert::identity, mem, sync::Arc};

pub(super) enum Command<K> {
    SetHook(Box<dyn Hook<K>>),
    /// The hook may become active as soon as the cache is ready.
    OfferFirstList,
    ActivateHook(oneshot::Sender<()>),
    Wait(Waiter<K>),
}

pub(super) struct Waiter<K> {
    pub(super) write: Write<WatchId>,
    /// Picks out a state that is too early whatever its version.
    pub(super) predates_it: Arc<dyn Fn(&K) -> bool + Send + Sync>,
    pub(super) done: oneshot::Sender<()>,
}

/// The ledger's differences on their way to the table.
struct Edits<K> {
    /// In order and never merged: an object that came and went must still be reported.
    pending: Vec<(ObjectKey, Option<Arc<K>>)>,
    hook: Option<Box<dyn Hook<K>>>,
}

impl<K> Edits<K> {
    fn active_hook(&mut self) -> Option<&mut Box<dyn Hook<K>>> {
        self.hook.as_mut().filter(|hook| hook.is_active())
    }
}

impl<K> Sink<Stored<K>> for Edits<K> {
    fn show(
        &mut self,
        key: &ObjectKey,
        Stored(mut object): Stored<K>,
        observation: Observation,
    ) -> Stored<K> {
        if let Some(hook) = self.active_hook() {
            object = hook.show(object);
        }
        if observation == Observation::Recreated {
            self.pending.push((key.clone(), None));
        }
        self.pending.push((key.clone(), Some(Arc::clone(&object))));
        Stored(object)
    }

    fn hide(&mut self, key: &ObjectKey, object: &Stored<K>) {
        self.active_hook().into_iter().for_each(|hook| hook.hide(&object.0));
        self.pending.push((key.clone(), None));
    }
}

pub(super) struct Intake<K: Watchable> {
    ledger: Ledger<WatchId, Stored<K>>,
    transforms: Transforms<K>,
    edits: Edits<K>,
    pub(super) objects: Arc<Objects<K>>,
    status: Arc<Status<K>>,
    waiters: Vec<Waiter<K>>,
}

impl<K: Watchable> Intake<K> {
    pub(super) fn new(objects: Arc<Objects<K>>, status: Arc<Status<K>>, transforms: Transforms<K>) -> Self {
        let edits = Edits { pending: Vec::new(), hook: None };
        Self { ledger: Ledger::caching(), transforms, edits, objects, status, waiters: Vec::new() }
    }

    fn finish_list_of(&mut self, watch: WatchId, objects: Vec<Arc<K>>) -> Outcome {
        for object in &objects {
            self.ledger.record(
                watch,
                Record::InitApply(Stored(Arc::clone(object))),
                identity,
                &mut self.edits,
            );
        }
        let outcome = self.ledger.record(watch, Record::InitDone, identity, &mut self.edits);
        // A watch that was added meanwhile may have seen some of them go.
        for object in objects.into_iter().map(Stored).filter(|object| !self.ledger.shows(object.key())) {
            self.edits.active_hook().into_iter().for_each(|hook| hook.hide(&object.0));
        }
        outcome
    }

    /// One commit for each object, so that no more than one is held twice.
    fn activate_hook(&mut self) {
        let Some(hook) = &mut self.edits.hook else { return };
        hook.activate(&mut |share| {
            self.ledger.relocate_all(|key, Stored(object)| {
                let (address, shared) = (Arc::as_ptr(&object), share(object));
                if Arc::as_ptr(&shared) != address {
                    self.objects.relocate(key, &shared);
                }
                Stored(shared)
            });
        });
    }

    fn release_waiters(&mut self, from: usize) {
        let is_over = |Waiter { write, predates_it, done }: &mut Waiter<K>| {
            done.is_canceled() || self.ledger.has_caught_up(write, |held| predates_it(&held.0))
        };
        self.waiters.extract_if(from.., is_over).for_each(|waiter| _ = waiter.done.send(()));
    }
}

impl<K: Watchable> Consumer<K> for Intake<K> {
    type Command = Command<K>;

    const EVENTS_PER_COMMIT: usize = 128;

    fn add_watch(&mut self, watch: WatchId, info: &WatchInfo<K>) {
        self.ledger.add_watch(watch, info.namespace());
    }

    fn remove_watch(&mut self, watch: WatchId) {
        self.record(watch, Record::Interrupted);
        self.ledger.remove_watch(watch, &mut self.edits);
    }

    fn record(&mut self, watch: WatchId, record: Record<Named<K>>) -> Outcome {
        let prepare = |object: K| self.transforms.apply(object);
        let record = match &mut self.edits.hook {
            None => record,
            Some(hook) => match hook.offer(watch, record, &prepare) {
                Offer::Declined(record) => record,
                Offer::Kept => return Outcome::News(Observation::New),
                Offer::Returned(objects) => return self.finish_list_of(watch, objects),
            },
        };
        // Decoding leaves spare capacity in every `Vec`, and a clone has none. A hook makes its own.
        let is_cloned_next = matches!(record, Record::Apply(_)) && self.edits.active_hook().is_some();
        let store = |Named(object)| {
            let object = prepare(object);
            Stored(Arc::new(if is_cloned_next { object } else { object.clone() }))
        };
        self.ledger.record(watch, record, store, &mut self.edits)
    }

    fn age_floors(&mut self) {
        self.ledger.age_floors(&mut self.edits);
    }

    fn commit(&mut self) {
        if !self.edits.pending.is_empty() {
            tracing::trace!(source = %self.status.name, edits = self.edits.pending.len(), "commit");
            self.objects.apply(mem::take(&mut self.edits.pending));
        }
        self.release_waiters(0);
    }

    fn notify(&mut self, notice: Notice) {
        self.objects.publish(Update::Notice(notice));
    }

    fn run(&mut self, command: Command<K>) {
        match command {
            Command::SetHook(hook) => self.edits.hook = Some(hook),
            Command::OfferFirstList => {
                let claim = self.edits.hook.as_mut().zip(self.status.coverage.sole_starting_watch());
                claim.into_iter().for_each(|(hook, watch)| hook.claim_first_list(watch));
            }
            Command::ActivateHook(done) => {
                self.activate_hook();
                done.send(()).ok();
            }
            Command::Wait(waiter) => {
                self.waiters.retain(|waiter| !waiter.done.is_canceled());
                self.waiters.push(waiter);
                self.release_waiters(self.waiters.len() - 1);
            }
        }
    }

    fn stats(&self, counted: Stats) -> Stats {
        with_sizes(counted, &self.objects)
    }
}
