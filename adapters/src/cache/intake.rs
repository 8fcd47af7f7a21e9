//! Takes a cache's records through its ledger, its hook and its table.

use super::{
    edits::Edits,
    hook::Hook,
    transform::Transforms,
    update::{Objects, Update, with_sizes},
};
use crate::{
    object::{Arrival, Fingerprint, Stored, Undecodable, Watchable},
    observe::Stats,
    watch::{Consumer, Notice, Status, WatchId, WatchInfo},
};
use futures::channel::oneshot;
use kube_lockfree_core::{
    Observation,
    ledger::{Incoming, Ledger, ObjectKey, Outcome, Record, Write},
};
use std::{
    convert::identity,
    ops::ControlFlow::{self, Break, Continue},
    sync::Arc,
};

pub(super) enum Command<K> {
    SetHook(Box<dyn Hook<K>>),
    /// The hook may become active as soon as the cache is ready.
    OfferFirstList,
    ActivateHook(oneshot::Sender<()>),
    /// The sender is dropped once the waiter has been checked.
    Wait(Waiter<K>, oneshot::Sender<()>),
}

pub(super) struct Waiter<K> {
    pub(super) write: Write<WatchId>,
    /// Picks out a state that is too early whatever its version.
    pub(super) predates_it: Arc<dyn Fn(&K) -> bool + Send + Sync>,
    pub(super) done: oneshot::Sender<()>,
}

/// A first list that is staged in the hook, where no object can be reached until it is complete.
struct Staging {
    watch: WatchId,
    objects: Vec<(ObjectKey, Fingerprint, Option<Arc<Undecodable>>)>,
}

pub(super) struct Intake<K: Watchable> {
    ledger: Ledger<WatchId, Stored<K>>,
    transforms: Transforms<K>,
    edits: Edits<K>,
    staging: Option<Staging>,
    status: Arc<Status<K>>,
    waiters: Vec<Waiter<K>>,
}

impl<K: Watchable> Intake<K> {
    pub(super) fn new(edits: Edits<K>, status: Arc<Status<K>>, transforms: Transforms<K>) -> Self {
        Self { ledger: Ledger::caching(), transforms, edits, staging: None, status, waiters: Vec::new() }
    }

    pub(super) fn objects(&self) -> &Objects<K> {
        &self.edits.objects
    }

    /// Takes the records of a list that is being staged, and gives back those that the ledger must see now.
    fn stage(
        &mut self,
        watch: WatchId,
        record: Record<Arrival<K>>,
    ) -> ControlFlow<Outcome, Record<Arrival<K>>> {
        let staging = self.staging.as_mut().filter(|staging| staging.watch == watch);
        let Some((staging, hook)) = staging.zip(self.edits.hook.as_mut()) else { return Continue(record) };
        match record {
            Record::InitApply(object) => {
                let (key, fingerprint) = (object.key().into(), Fingerprint::of(&object));
                let undecodable =
                    object.decode().map(|object| hook.stage(self.transforms.apply(object))).err();
                staging.objects.push((key, fingerprint, undecodable));
                return Break(Outcome::News(Observation::New));
            }
            Record::InitDone => {
                hook.activate(&mut |_| ());
                let stored = staging.objects.drain(..).filter_map(|(key, fingerprint, undecodable)| {
                    let object = undecodable.map(Err).or_else(|| hook.get(key.as_key_ref()).map(Ok))?;
                    Some(Stored { object, fingerprint })
                });
                let objects = stored.collect();
                self.staging = None;
                return Break(self.finish_list_of(watch, objects));
            }
            Record::Apply(_) | Record::Delete(_) => return Continue(record),
            Record::Init => staging.objects.clear(),
            // The cache may now become ready without this watch, and activate the hook in the middle of a list.
            Record::Interrupted | Record::Rewound => self.staging = None,
        }
        hook.discard_staged();
        Continue(record)
    }

    fn finish_list_of(&mut self, watch: WatchId, objects: Vec<Stored<K>>) -> Outcome {
        for object in &objects {
            self.ledger.record(watch, Record::InitApply(object.clone()), identity, &mut self.edits);
        }
        let outcome = self.ledger.record(watch, Record::InitDone, identity, &mut self.edits);
        // A watch that was added meanwhile may have seen some of them go.
        for object in objects.iter().filter(|object| !self.ledger.shows(object.key())) {
            self.edits.active_hook().into_iter().for_each(|hook| hook.hide(object.key()));
        }
        outcome
    }

    /// One commit for each object, so that no more than one is held twice.
    fn activate_hook(&mut self) {
        let Some(hook) = &mut self.edits.hook else { return };
        if self.staging.take().is_some() {
            hook.discard_staged();
        }
        hook.activate(&mut |share| {
            self.ledger.relocate_all(|key, Stored { object, fingerprint }| {
                let object = object.map(|object| {
                    let (address, shared) = (Arc::as_ptr(&object), share(object));
                    if Arc::as_ptr(&shared) != address {
                        self.edits.objects.relocate(key, &shared);
                    }
                    shared
                });
                Stored { object, fingerprint }
            });
        });
    }

    fn release_waiters(&mut self, from: usize) {
        let is_over = |Waiter { write, predates_it, done }: &mut Waiter<K>| {
            done.is_canceled()
                || self.ledger.has_caught_up(write, |held| held.object.as_deref().is_ok_and(&**predates_it))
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

    fn record(&mut self, watch: WatchId, record: Record<Arrival<K>>) -> Outcome {
        let record = match self.stage(watch, record) {
            Continue(record) => record,
            Break(outcome) => return outcome,
        };
        // Decoding leaves spare capacity in every `Vec`, and a clone has none. A hook makes its own.
        let is_cloned_next = matches!(record, Record::Apply(_)) && self.edits.active_hook().is_some();
        let store = |arrival: Arrival<K>| {
            let fingerprint = Fingerprint::of(&arrival);
            let object = arrival.decode().map(|object| self.transforms.apply(object));
            Stored {
                object: object.map(|it| Arc::new(if is_cloned_next { it } else { it.clone() })),
                fingerprint,
            }
        };
        self.ledger.record(watch, record, store, &mut self.edits)
    }

    fn age_floors(&mut self) {
        self.ledger.age_floors(&mut self.edits);
    }

    fn commit(&mut self) {
        for error in self.edits.commit(&self.status.name) {
            self.status.note_bad_object(&error);
            self.notify(Notice::Failed(error));
        }
        self.release_waiters(0);
    }

    fn notify(&mut self, notice: Notice) {
        self.objects().publish(Update::Notice(notice));
    }

    fn run(&mut self, command: Command<K>) {
        match command {
            Command::SetHook(hook) => self.edits.hook = Some(hook),
            Command::OfferFirstList => {
                if self.staging.is_none() && self.edits.hook.as_ref().is_some_and(|hook| !hook.is_active()) {
                    let watch = self.status.coverage.sole_starting_watch();
                    self.staging = watch.map(|watch| Staging { watch, objects: Vec::new() });
                }
            }
            Command::ActivateHook(done) => {
                self.activate_hook();
                done.send(()).ok();
            }
            Command::Wait(waiter, _checked) => {
                self.waiters.retain(|waiter| !waiter.done.is_canceled());
                self.waiters.push(waiter);
                self.release_waiters(self.waiters.len() - 1);
            }
        }
    }

    fn stats(&self, counted: Stats) -> Stats {
        with_sizes(counted, self.objects(), &self.edits.undecodables)
    }
}
