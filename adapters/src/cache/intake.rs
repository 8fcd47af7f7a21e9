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
    pace::{Pace, SLICE, discard, pause},
    watch::{Consumer, Notice, Status, WatchId, WatchInfo},
};
use futures::channel::oneshot;
use kube_lockfree_core::{
    Observation,
    ledger::{self, Changeover, Incoming, Ledger, ObjectKey, Outcome, Record, Waiters, Write},
};
use std::{
    convert::identity,
    mem,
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

impl<K> ledger::Waiter<WatchId, Stored<K>> for Waiter<K> {
    fn write(&self) -> &Write<WatchId> {
        &self.write
    }

    fn is_too_early(&self, state: &Stored<K>) -> bool {
        state.object.as_deref().is_ok_and(&*self.predates_it)
    }

    fn has_left(&self) -> bool {
        self.done.is_canceled()
    }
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
    waiters: Waiters<WatchId, Waiter<K>>,
}

impl<K: Watchable> Intake<K> {
    pub(super) fn new(edits: Edits<K>, status: Arc<Status<K>>, transforms: Transforms<K>) -> Self {
        Self {
            ledger: Ledger::caching(),
            transforms,
            edits,
            staging: None,
            status,
            waiters: Waiters::default(),
        }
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
                let undecodable = self.transforms.decode(object).map(|object| hook.stage(object)).err();
                staging.objects.push((key, fingerprint, undecodable));
                return Break(Outcome::News(Observation::New));
            }
            Record::InitDone | Record::Apply(_) | Record::Delete(_) => return Continue(record),
            Record::Init => staging.objects.clear(),
            // The cache may now become ready without this watch, and activate the hook in the middle of a list.
            Record::Interrupted | Record::Rewound => self.staging = None,
        }
        hook.discard_staged();
        Continue(record)
    }

    /// Gives the ledger the hook's copies of a list that was staged there.
    async fn end_staged_list(&mut self, Staging { watch, objects }: Staging) -> Outcome {
        self.edits.hook.iter_mut().for_each(|hook| hook.activate());
        let (mut keys, mut pace) = (Vec::new(), Pace::default());
        for (key, fingerprint, undecodable) in objects {
            let copy = || self.edits.hook.as_mut()?.get(key.as_key_ref()).map(Ok);
            if let Some(object) = undecodable.map(Err).or_else(copy) {
                self.ledger.record(
                    watch,
                    Record::InitApply(Stored { object, fingerprint }),
                    identity,
                    &mut self.edits,
                );
                keys.push(key);
            }
            pace.step().await;
        }
        let changeover = self.ledger.end_list(watch);
        let outcome = self.change_over(changeover).await;
        // A watch that was added meanwhile may have seen some of them go.
        for key in keys {
            if !self.ledger.shows(key.as_key_ref()) {
                self.edits.active_hook().into_iter().for_each(|hook| hook.hide(key.as_key_ref()));
            }
            pace.step().await;
        }
        outcome
    }

    async fn change_over(&mut self, changeover: Option<Changeover<WatchId, Stored<K>>>) -> Outcome {
        let Some(mut changeover) = changeover else { return Outcome::Nothing };
        loop {
            if let Some(outcome) = self.ledger.advance(&mut changeover, SLICE, &mut self.edits) {
                return outcome;
            }
            pause().await;
        }
    }

    /// Swaps each object for the hook's copy. One at a time, so that the next copy can reuse its memory.
    async fn activate_hook(&mut self) {
        let Some(hook) = self.edits.hook.as_mut().filter(|hook| !hook.is_active()) else { return };
        if self.staging.take().is_some() {
            hook.discard_staged();
        }
        hook.activate();
        self.edits.retired = None;
        let mut pace = Pace::default();
        for key in Vec::from_iter(self.ledger.keys().cloned()) {
            self.ledger.relocate(&key, |Stored { object, fingerprint }| {
                let object = object.map(|object| hook.show(object));
                object.iter().for_each(|copy| self.edits.objects.relocate(&key, copy));
                Stored { object, fingerprint }
            });
            pace.step().await;
        }
    }

    fn release_waiters(&mut self) {
        self.waiters.release(&self.ledger).into_iter().for_each(|waiter| _ = waiter.done.send(()));
    }
}

impl<K: Watchable> Consumer<K> for Intake<K> {
    type Command = Command<K>;

    const MERGES_COMMITS: bool = true;

    fn add_watch(&mut self, watch: WatchId, info: &WatchInfo<K>) {
        self.ledger.add_watch(watch, info.namespace());
    }

    async fn remove_watch(&mut self, watch: WatchId, info: &WatchInfo<K>) {
        self.record(watch, Record::Interrupted);
        self.waiters.on_changeover(info.namespace());
        let changeover = self.ledger.end_watch(watch);
        self.change_over(changeover).await;
    }

    async fn end_list(&mut self, watch: WatchId, info: &WatchInfo<K>) -> Outcome {
        self.waiters.on_changeover(info.namespace());
        if let Some(staging) = self.staging.take_if(|staging| staging.watch == watch) {
            return self.end_staged_list(staging).await;
        }
        let changeover = self.ledger.end_list(watch);
        self.change_over(changeover).await
    }

    fn record(&mut self, watch: WatchId, record: Record<Arrival<K>>) -> Outcome {
        match &record {
            Record::Apply(object) | Record::Delete(object) => self.waiters.on_event(watch, object.key()),
            Record::Init | Record::Interrupted | Record::Rewound => {
                let abandoned = self.ledger.abandon_list(watch);
                let count = abandoned.len();
                discard(abandoned, count);
            }
            Record::InitApply(_) | Record::InitDone => {}
        }
        let record = match self.stage(watch, record) {
            Continue(record) => record,
            Break(outcome) => return outcome,
        };
        // Decoding leaves spare capacity in every `Vec`, and a clone has none. A hook makes its own.
        let is_cloned_next = matches!(record, Record::Apply(_)) && self.edits.active_hook().is_some();
        let store = |arrival: Arrival<K>| {
            let fingerprint = Fingerprint::of(&arrival);
            let object = self.transforms.decode(arrival);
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

    async fn commit(&mut self) {
        for error in self.edits.commit(&self.status.name).await {
            self.status.note_bad_object(&error);
            self.notify(Notice::Failed(error));
        }
        self.release_waiters();
    }

    fn rest(&mut self) {
        self.edits.retired = None;
    }

    fn notify(&mut self, notice: Notice) {
        self.objects().publish(Update::Notice(notice));
    }

    async fn run(&mut self, command: Command<K>) {
        match command {
            Command::SetHook(hook) => self.edits.hook = Some(hook),
            Command::OfferFirstList => {
                if self.staging.is_none() && self.edits.hook.as_ref().is_some_and(|hook| !hook.is_active()) {
                    let watch = self.status.coverage.sole_starting_watch();
                    self.staging = watch.map(|watch| Staging { watch, objects: Vec::new() });
                }
            }
            Command::ActivateHook(done) => {
                self.activate_hook().await;
                done.send(()).ok();
            }
            Command::Wait(waiter, _checked) => {
                self.waiters.add(waiter);
                self.release_waiters();
            }
        }
    }

    fn stats(&self, counted: Stats) -> Stats {
        with_sizes(counted, self.objects(), &self.edits.undecodables)
    }
}

impl<K: Watchable> Drop for Intake<K> {
    fn drop(&mut self) {
        self.rest();
        let held = (
            mem::replace(&mut self.ledger, Ledger::caching()),
            self.edits.hook.take(),
            self.objects().snapshot(),
        );
        discard(held, self.objects().len());
    }
}
