//! Turns the records of storeless watches into the sightings that their source has yet to yield.

use super::sighting::{News, Sighting};
use crate::{
    object::{Arrival, Watchable},
    observe::Stats,
    watch::{Consumer, Status, WatchInfo},
};
use kube_lockfree_core::{
    Error, ErrorKind, KeyRef, ObjectKey, Scope, SnapshotMap, WatchId,
    coverage::WatchChange,
    ledger::{self, Incoming, Outcome, Record, StorelessLedger},
};
use std::{
    collections::VecDeque,
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

/// What the handles can see of the ledger.
#[derive(Default)]
pub(super) struct Holdings {
    objects: AtomicUsize,
    /// By family and key, with the news that is owed once the object is mended.
    pub(super) undecodable: SnapshotMap<(Arc<str>, ObjectKey), (Error, News)>,
}

impl Holdings {
    pub(super) fn stats(&self, counted: Stats) -> Stats {
        Stats { objects: self.objects.load(Relaxed), undecodable: self.undecodable.len(), ..counted }
    }

    /// Returns the news that was owed.
    fn unmark(&self, family: &Arc<str>, key: KeyRef<'_>) -> Option<News> {
        if self.undecodable.is_empty() {
            return None;
        }
        self.undecodable.remove(&(Arc::clone(family), key.into())).map(|(_, news)| news)
    }
}

pub(super) struct Outbox<K: Watchable> {
    ledger: StorelessLedger<WatchId>,
    pub(super) sightings: VecDeque<Result<Sighting<K>, Error>>,
    holdings: Arc<Holdings>,
    status: Arc<Status<K>>,
}

impl<K: Watchable> Outbox<K> {
    pub(super) fn new(holdings: Arc<Holdings>, status: Arc<Status<K>>) -> Self {
        Self { ledger: StorelessLedger::default(), sightings: VecDeque::new(), holdings, status }
    }

    fn sight(
        &self,
        (scope, family): (&Scope, &Arc<str>),
        news: News,
        object: Arrival<K>,
    ) -> Result<Sighting<K>, Error> {
        let news = match (self.holdings.unmark(family, object.key()), news) {
            (Some(owed), News::Changed) | (Some(owed @ News::Added), News::Recreated) => owed,
            _ => news,
        };
        object.decode().map(|object| Sighting::of(news, scope, object)).or_else(|undecodable| {
            if news == News::Deleted {
                return Ok(Sighting::vanished(ledger::vanished(
                    scope,
                    undecodable.key(),
                    undecodable.identity(),
                )));
            }
            let error = undecodable.error.clone();
            self.holdings
                .undecodable
                .insert((Arc::clone(family), undecodable.key().into()), (error.clone(), news));
            self.status.note_bad_object(&error);
            Err(error)
        })
    }
}

impl<K: Watchable> Consumer<K> for Outbox<K> {
    type Command = Infallible;

    /// So that the watches go no faster than the source is polled.
    const MERGES_COMMITS: bool = false;

    fn add_watch(&mut self, watch: WatchId, info: &WatchInfo<K>) {
        self.ledger.add_watch(watch, &info.scope);
    }

    async fn remove_watch(&mut self, watch: WatchId, _: &WatchInfo<K>) {
        for heir in self.ledger.remove_watch(watch).iter().filter_map(|heir| self.status.watches.get(heir)) {
            heir.relist();
        }
        self.status.objects.change_watch(watch, WatchChange::Removed);
        let undecodable = &self.holdings.undecodable;
        for object in
            undecodable.snapshot().keys().filter(|(family, key)| !self.ledger.knows(family, key.as_key_ref()))
        {
            undecodable.remove(object);
        }
    }

    fn record(&mut self, watch: WatchId, record: Record<Arrival<K>>) -> Outcome {
        let (outcome, vanished) = self.ledger.record(watch, &record);
        let Some((scope, family)) = self.ledger.scope(watch) else { return outcome };
        if let Some((news, object)) = News::of(outcome).zip(record.into_object()) {
            self.sightings.push_back(self.sight((scope, family), news, object));
        }
        for gone in vanished {
            self.holdings.unmark(family, KeyRef { namespace: &gone.namespace, name: &gone.name });
            self.sightings.push_back(Ok(Sighting::vanished(gone)));
        }
        outcome
    }

    async fn end_list(&mut self, watch: WatchId, _: &WatchInfo<K>) -> Outcome {
        self.record(watch, Record::InitDone)
    }

    fn age_floors(&mut self) {
        self.ledger.age_floors();
    }

    async fn commit(&mut self) {
        self.holdings.objects.store(self.ledger.objects(), Relaxed);
    }

    fn report(&mut self, error: Error) {
        self.sightings.push_back(Err(error));
    }

    async fn run(&mut self, _: Infallible) {}

    fn stats(&self) -> Stats {
        self.holdings.stats(self.status.stats())
    }
}

impl<K: Watchable> Drop for Outbox<K> {
    fn drop(&mut self) {
        self.status.objects.stop(Error::new(ErrorKind::Stopped, &self.status.name, "its source is gone"));
    }
}
