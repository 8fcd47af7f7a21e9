//! Reduces a watcher's events to what is news.

use super::{News, Sighting};
use crate::{Error, key::KeyRef, observe::Counters, watch::Signal};
use futures::{Stream, StreamExt, stream};
use kube::Resource;
use kube_lockfree_core::{EventSource, Observation, Relist, ResourceVersionMap, Scope, Vanished, source};
use kube_runtime::watcher::{self, Event};
use std::{mem, sync::Arc};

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
    let mut deduplicator = Deduplicator::new(versions.clone(), scope, Arc::default());
    let name = deduplicator.name.to_string();
    let sightings = events.flat_map(move |event| {
        let signal = event.map_or_else(
            |error| Signal::Failed(Error::from_watcher(&deduplicator.name, &error)),
            Signal::Event,
        );
        stream::iter(deduplicator.hear(signal))
    });
    source::named(name, sightings)
}

pub(super) struct Deduplicator {
    pub(super) name: Arc<str>,
    versions: ResourceVersionMap,
    scope: Scope,
    counters: Arc<Counters>,
    relist: Option<Relist>,
    has_listed: bool,
    /// After a rewind, an equal version may stand for other contents.
    trusts_versions: bool,
}

impl Deduplicator {
    pub(super) fn new(versions: ResourceVersionMap, scope: Scope, counters: Arc<Counters>) -> Self {
        let name = scope.to_string().into();
        Self { name, versions, scope, counters, relist: None, has_listed: false, trusts_versions: true }
    }

    pub(super) fn hear<K: Resource>(&mut self, signal: Signal<K>) -> Vec<Result<Sighting<K>, Error>> {
        let mut heard = Vec::new();
        match signal {
            Signal::Event(Event::Apply(object) | Event::InitApply(object)) => {
                heard.extend(self.apply(object).transpose())
            }
            Signal::Event(Event::Delete(object)) => heard.push(self.delete(object)),
            Signal::Event(Event::Init) => self.relist = Some(self.versions.relist(&self.scope)),
            Signal::Event(Event::InitDone) => {
                heard.extend(self.finish_list().into_iter().map(Sighting::vanished).map(Ok))
            }
            Signal::Failed(error) => {
                self.relist = None;
                heard.push(Err(error));
            }
            Signal::Rewound => (self.relist, self.trusts_versions) = (None, false),
            Signal::Contact | Signal::Recovered => self.counters.note_contact(),
        }
        heard
            .iter()
            .filter_map(|heard| heard.as_ref().err())
            .for_each(|error| self.counters.count_error(error));
        heard
    }

    fn apply<K: Resource>(&mut self, object: K) -> Result<Option<Sighting<K>>, Error> {
        let meta = object.meta();
        let KeyRef { namespace, name } = KeyRef::of(meta).ok_or_else(|| Error::unnamed(&self.name))?;
        let [uid, version] =
            [&meta.uid, &meta.resource_version].map(|text| text.as_deref().unwrap_or_default());
        let key = self.scope.key(namespace, name);
        let observation = match &mut self.relist {
            Some(relist) => relist.observe(key, uid, version),
            None => self.versions.observe(key, uid, version),
        };
        let is_beyond_proof = version.is_empty() || !self.trusts_versions;
        let news = match observation {
            Observation::New => Some(News::Added),
            Observation::Recreated => Some(News::Recreated),
            _ => (observation.is_news() || is_beyond_proof).then_some(News::Changed),
        };
        self.counters.count_event(news.is_none());
        Ok(news.map(|news| Sighting::of(news, &self.scope, object)))
    }

    fn delete<K: Resource>(&self, object: K) -> Result<Sighting<K>, Error> {
        let KeyRef { namespace, name } =
            KeyRef::of(object.meta()).ok_or_else(|| Error::unnamed(&self.name))?;
        self.versions.observe_delete(
            self.scope.key(namespace, name),
            object.meta().uid.as_deref().unwrap_or_default(),
        );
        self.counters.count_event(false);
        Ok(Sighting::of(News::Deleted, &self.scope, object))
    }

    fn finish_list(&mut self) -> Vec<Vanished> {
        let Some(relist) = self.relist.take() else { return Vec::new() };
        tracing::debug!(source = %self.name, "list complete");
        self.trusts_versions = true;
        self.counters.count_list(!mem::replace(&mut self.has_listed, true));
        relist.finish()
    }
}
