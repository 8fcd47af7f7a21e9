//! Takes a cache's records through its ledger and its table.

use super::{
    edits::Edits,
    transform::Transforms,
    update::{Objects, Update, with_sizes},
};
use crate::{
    object::{Arrival, Fingerprint, Stored, Watchable},
    observe::Stats,
    pace::{SLICE, discard, pause},
    watch::{Consumer, Notice, Status, WatchId, WatchInfo},
};
use futures::channel::oneshot;
use kube_lockfree_core::ledger::{self, Changeover, Incoming, Ledger, Outcome, Record, Waiters, Write};
use std::{mem, sync::Arc};

/// A waiter to add. The sender is dropped once that has been checked.
pub(super) struct Command<K>(pub(super) Waiter<K>, pub(super) oneshot::Sender<()>);

pub(super) type Predicate<K> = Arc<dyn Fn(&K) -> bool + Send + Sync>;

pub(super) struct Waiter<K> {
    pub(super) write: Write<WatchId>,
    /// Picks out a state that is too early whatever its version.
    pub(super) predates_it: Predicate<K>,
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

pub(super) struct Intake<K: Watchable> {
    ledger: Ledger<WatchId, Stored<K>>,
    transforms: Transforms<K>,
    edits: Edits<K>,
    status: Arc<Status<K>>,
    waiters: Waiters<WatchId, Waiter<K>>,
}

impl<K: Watchable> Intake<K> {
    pub(super) fn new(edits: Edits<K>, status: Arc<Status<K>>, transforms: Transforms<K>) -> Self {
        Self { ledger: Ledger::caching(), transforms, edits, status, waiters: Waiters::default() }
    }

    pub(super) fn objects(&self) -> &Objects<K> {
        &self.edits.objects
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
        match &record {
            Record::Apply(object) | Record::Delete(object) | Record::InitApply(object) => {
                self.status.counters.note_version(object.identity().version);
            }
            Record::Rewound => self.status.counters.forget_versions(),
            Record::Init | Record::InitDone | Record::Interrupted => {}
        }
        let store = |arrival: Arrival<K>| {
            let fingerprint = Fingerprint::of(&arrival);
            // Decoding leaves spare capacity in every `Vec`, and a clone has none.
            let object = self.transforms.decode(arrival).map(|object| Arc::new(object.clone()));
            Stored { object, fingerprint }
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

    async fn run(&mut self, Command(waiter, _checked): Command<K>) {
        self.waiters.add(waiter);
        self.release_waiters();
    }

    fn stats(&self, counted: Stats) -> Stats {
        with_sizes(counted, self.objects(), &self.edits.undecodables)
    }
}

impl<K: Watchable> Drop for Intake<K> {
    fn drop(&mut self) {
        self.rest();
        let held = (mem::replace(&mut self.ledger, Ledger::caching()), self.objects().snapshot());
        discard(held, self.objects().len());
    }
}
