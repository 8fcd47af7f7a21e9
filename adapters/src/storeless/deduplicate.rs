//! Reduces a watcher's events to what is news.

use super::sighting::{News, Sighting};
use crate::{
    error,
    object::{Arrival, record_of},
};
use futures::{Stream, StreamExt, stream};
use kube::Resource;
use kube_lockfree_core::{
    Error, EventSource, ResourceVersionMap, Scope,
    ledger::{Record, SharedLedger},
    source,
};
use kube_runtime::watcher::{self, Event};
use std::sync::Arc;

/// Drops a plain watcher's repeated events, and reports what vanished during its relists.
///
/// `scope` must be what the watcher covers, namespace and selectors included. Streams that share
/// `versions` report each piece of news once between them, so give them one consumer. Put this after
/// any `reflector`, whose relists need every object, and add a backoff to the watcher as usual.
///
/// ```
/// # use k8s_openapi::api::core::v1::Secret;
/// # use kube::{Api, runtime::{WatchStreamExt, watcher}};
/// use kube_lockfree::{ResourceVersionMap, Scope, deduplicate};
///
/// # fn news(api: Api<Secret>, versions: ResourceVersionMap) {
/// let events = watcher(api, watcher::Config::default()).default_backoff();
/// let news = deduplicate(events, &versions, Scope::new("", "Secret"));
/// # }
/// ```
pub fn deduplicate<K, S>(
    events: S,
    versions: &ResourceVersionMap,
    scope: Scope,
) -> impl EventSource<Event = Sighting<K>, Error = Error> + use<K, S>
where
    K: Resource,
    S: Stream<Item = watcher::Result<Event<K>>>,
{
    let (name, mut ledger) = (scope.to_string(), SharedLedger::new(versions.clone(), scope.clone()));
    let origin: Arc<str> = name.as_str().into();
    let sightings = events.flat_map(move |event| {
        let (record, error) = match event.map(|event| record_of(event, &origin, Arrival::decoded)) {
            Ok(Ok(record)) => (Some(record), None),
            Ok(Err(unnamed)) => (None, Some(unnamed)),
            Err(error) => (Some(Record::Interrupted), Some(error::from_watcher(&origin, &error))),
        };
        let sightings = record.map(|record| {
            let (outcome, vanished) = ledger.record(&record);
            let present = match (News::of(outcome), record.into_object()) {
                (Some(news), Some(Arrival::Decoded(object))) => Some(Sighting::of(news, &scope, *object)),
                _ => None,
            };
            present.into_iter().chain(vanished.into_iter().map(Sighting::vanished))
        });
        stream::iter(sightings.into_iter().flatten().map(Ok).chain(error.map(Err)))
    });
    source::named(name, sightings)
}
