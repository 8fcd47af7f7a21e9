//! Takes a cache's records through its ledger and its table.

use super::{edits::Edits, transform::Transforms};
use crate::{
    object::{Arrival, Fingerprint, Stored, Watchable},
    observe::Stats,
    runtime::{OBJECTS_BETWEEN_PAUSES, Tokio},
    watch::{Consumer, Status, WatchInfo},
};
use futures::channel::oneshot;
use kube_lockfree_core::{
    Error, WatchId,
    coverage::WatchChange,
    ledger::{Changeover, Incoming, Ledger, Outcome, Record, Waiter, Waiters},
    runtime::Runtime,
    table::Update,
};
use std::{mem, sync::Arc};

/// A waiter to add. The sender is dropped once that has been checked.
pub(super) struct Command<K>(pub(super) Waiter<WatchId, Stored<K>>, pub(super) oneshot::Sender<()>);

pub(super) struct Intake<K: Watchable> {
    ledger: Ledger<WatchId, Stored<K>>,
    transforms: Transforms<K>,
    edits: Edits<K>,
    status: Arc<Status<K>>,
    waiters: Waiters<WatchId, Stored<K>>,
}

impl<K: Watchable> Intake<K> {
    pub(super) fn new(status: Arc<Status<K>>, transforms: Transforms<K>) -> Self {
        Self {
            ledger: Ledger::caching(),
            transforms,
            edits: Edits::default(),
            status,
            waiters: Waiters::default(),
        }
    }

    async fn change_over(&mut self, changeover: Option<Changeover<WatchId, Stored<K>>>) -> Outcome {
        let Some(mut changeover) = changeover else { return Outcome::Nothing };
        loop {
            if let Some(outcome) =
                self.ledger.advance(&mut changeover, OBJECTS_BETWEEN_PAUSES, &mut self.edits)
            {
                return outcome;
            }
            Tokio::pause().await;
        }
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
        // In the same commit as the deletes, or a read in between would take its objects for absent.
        self.edits.commit.change_watch(watch, WatchChange::Removed);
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
                Tokio::discard(abandoned, count);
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
            let object =
                self.transforms.decode(arrival, &self.status.name).map(|object| Arc::new(object.clone()));
            Stored { object, fingerprint }
        };
        self.ledger.record(watch, record, store, &mut self.edits)
    }

    fn age_floors(&mut self) {
        self.ledger.age_floors(&mut self.edits);
    }

    async fn commit(&mut self) {
        for error in self.edits.commit_to(&self.status.objects, &self.status.name).await {
            self.status.note_bad_object(&error);
        }
        self.waiters.release(&self.ledger);
    }

    fn rest(&mut self) {
        self.edits.retired = None;
    }

    fn report(&mut self, error: Error) {
        self.status.objects.notify(Update::Failed(error));
    }

    async fn run(&mut self, Command(waiter, _checked): Command<K>) {
        self.waiters.add(waiter);
        self.waiters.release(&self.ledger);
    }

    fn stats(&self) -> Stats {
        self.status.stats()
    }
}

impl<K: Watchable> Drop for Intake<K> {
    fn drop(&mut self) {
        self.rest();
        let held = (mem::replace(&mut self.ledger, Ledger::caching()), self.status.objects.snapshot());
        Tokio::discard(held, self.status.objects.len());
    }
}
