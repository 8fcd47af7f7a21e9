//! Passes reads, answers, changes of metadata and time on to the core's demand.

use super::fetcher::{Fetcher, Message};
use crate::{
    cache::{Cache, Transforms},
    object::{Arrival, Watchable},
    runtime::Tokio,
    watch::Fetching,
};
use futures::{Stream, StreamExt};
use kube::core::PartialObjectMeta;
use kube_lockfree_core::{
    Error, ErrorKind, FeedEvent, MapSnapshot, ObjectKey, Query,
    demand::{Answer, Demand, FetchedObjects},
    ledger::Incoming,
    runtime::TimeSlice,
    source::{Receiver, Sender},
    table::{TableEvent, Update},
};
use std::{pin::pin, sync::Arc};
use tokio::time::sleep_until;

/// Most updates are of objects that nobody reads, and cost one lookup. This many count as one step.
const UPDATES_IN_A_STEP: usize = 16;

type MetadataEvent<K> = Result<TableEvent<ObjectKey, Arc<PartialObjectMeta<K>>, PartialObjectMeta<K>>, Error>;

struct Task<K: Watchable> {
    demand: Demand<Fetcher<K>>,
    transforms: Transforms<K>,
    slice: TimeSlice,
}

/// Subscribes now. The result never ends.
pub(super) fn start<K: Watchable>(
    demand: Demand<Fetcher<K>>,
    metadata: &Cache<PartialObjectMeta<K>>,
    transforms: Transforms<K>,
    inbox: Receiver<Message<K>>,
) -> impl Future<Output = ()> + Send + use<K> {
    let view = View { fetched: Arc::clone(demand.fetched()), messages: demand.host.messages.clone() };
    metadata.status().fetching.get_or_init(|| Box::new(view));
    Task { demand, transforms, slice: TimeSlice::start() }.run(metadata.objects().updates(), inbox)
}

impl<K: Watchable> Task<K> {
    async fn run(mut self, updates: impl Stream<Item = MetadataEvent<K>>, mut inbox: Receiver<Message<K>>) {
        let mut updates = pin!(updates.ready_chunks(UPDATES_IN_A_STEP).fuse());
        let mut reporter = self.demand.host.status.monitor.reporter();
        loop {
            reporter.report(|| self.demand.pending());
            let began_at = self.demand.host.began_at;
            let deadline = self.demand.next_deadline().and_then(|after| began_at.checked_add(after));
            tokio::select! {
                biased;
                Some(updates) = updates.next() => self.on_updates(updates).await,
                Some(fetched) = self.demand.host.fetches.next() => {
                    if let Ok((key, outcome)) = fetched {
                        self.on_answer(&key, outcome);
                    }
                }
                () = sleep_until(deadline.unwrap_or(began_at)), if deadline.is_some() => {
                    while self.demand.on_time() {
                        self.slice.step::<Tokio>().await;
                    }
                }
                Some(Ok(message)) = inbox.next() => match message {
                    Message::Ask(key, waiter) => self.demand.ask(&key, waiter),
                    Message::Released(key) => self.demand.review(&key),
                    Message::Relisted(namespace) => self.on_relist(namespace.as_deref()).await,
                },
            }
            self.slice.step::<Tokio>().await;
        }
    }

    async fn on_updates(&mut self, updates: Vec<MetadataEvent<K>>) {
        for update in updates {
            match update {
                Ok(FeedEvent::Change(Update::Row(changed))) => self.demand.review(changed.key()),
                Ok(FeedEvent::Resync(_)) => {
                    self.for_each(self.demand.keys().cloned().collect(), Demand::review).await
                }
                _ => {}
            }
        }
    }

    async fn on_relist(&mut self, namespace: Option<&str>) {
        let keys: Vec<ObjectKey> = match namespace {
            // Not all of the demand's keys, as there may be thousands of such watches.
            Some(namespace) => self.demand.host.metadata.read(|all| {
                let query = Query::all().in_namespace(namespace);
                all.select(&query).map(|(key, _)| key.clone()).collect()
            }),
            None => self.demand.keys().cloned().collect(),
        };
        self.for_each(keys, Demand::recheck).await;
    }

    async fn for_each(&mut self, keys: Vec<ObjectKey>, work: fn(&mut Demand<Fetcher<K>>, &ObjectKey)) {
        for key in keys {
            work(&mut self.demand, &key);
            self.slice.step::<Tokio>().await;
        }
    }

    fn on_answer(&mut self, key: &ObjectKey, outcome: Result<Arrival<K>, Error>) {
        self.demand.host.aborts.remove(key);
        match outcome {
            Ok(arrival) => {
                let object = self.transforms.decode(arrival.clone(), &self.demand.host.status.name);
                // Decoding leaves spare capacity in every `Vec`, and a clone has none.
                let object = object.as_ref().map(|it| Arc::new(it.clone())).map_err(|bad| bad.error.clone());
                self.demand.answer(key, Answer::Found(arrival.identity(), object));
            }
            Err(error) if error.kind() == ErrorKind::NotFound => {
                self.demand.answer(key, Answer::Missing(error))
            }
            Err(error) => self.demand.answer(key, Answer::Failed(error)),
        }
    }
}

/// What the metadata cache's health, stats and watches see of the task.
struct View<K: Watchable> {
    fetched: Arc<FetchedObjects<Fetcher<K>>>,
    messages: Sender<Message<K>>,
}

impl<K: Watchable> Fetching for View<K> {
    fn on_relist(&self, namespace: Option<&str>) {
        self.messages.send(Message::Relisted(namespace.map(Into::into))).ok();
    }

    fn errors(&self) -> MapSnapshot<ObjectKey, Error> {
        self.fetched.errors()
    }

    fn held(&self) -> usize {
        self.fetched.held()
    }
}
