//! Gives the core's demand its watch, its server and its clock.

use crate::{
    cache::Cache,
    error,
    object::{Arrival, Decoder, Objects, Raw, Watchable, identity_of},
    watch::Status,
};
use futures::{
    FutureExt,
    channel::oneshot,
    future::{AbortHandle, Abortable, BoxFuture, abortable},
    stream::FuturesUnordered,
};
use kube::{
    Client,
    api::GetParams,
    core::{PartialObjectMeta, Request},
};
use kube_lockfree_core::{
    Error, ErrorKind, KeyRef, ObjectKey,
    demand::{Host, Reply},
    dependency::Lease,
    ledger::{Held, Identity, Incoming},
    source::Sender,
    table::{Term, Update},
};
use std::{
    collections::HashMap,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};
use tokio::time::{Instant, timeout};

/// For a whole fetch, with the retries of the caller's client.
const PATIENCE: Duration = Duration::from_secs(30);

/// Thousands of objects may fail alike, so only one is logged as a warning in this time.
const WARNING_PERIOD: Duration = Duration::from_secs(5);

pub(super) enum Message<K: Watchable> {
    Ask(ObjectKey, oneshot::Sender<Reply<Fetcher<K>>>),
    Released(ObjectKey),
    /// `None` for all namespaces.
    Relisted(Option<String>),
}

#[derive(Clone)]
pub(super) struct Watched<K>(pub(super) Arc<PartialObjectMeta<K>>);

impl<K: Watchable> Held for Watched<K> {
    fn identity(&self) -> Identity<'_> {
        identity_of(&*self.0)
    }

    fn ptr_eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

type Fetch<K> = BoxFuture<'static, (ObjectKey, Result<Arrival<K>, Error>)>;

pub(super) struct Fetcher<K: Watchable> {
    /// Not the cache's handle, which would keep it running.
    pub(super) metadata: Arc<Objects<PartialObjectMeta<K>>>,
    pub(super) status: Arc<Status<PartialObjectMeta<K>>>,
    dyntype: K::DynamicType,
    decoder: Arc<Decoder<K>>,
    pub(super) messages: Sender<Message<K>>,
    pub(super) fetches: FuturesUnordered<Abortable<Fetch<K>>>,
    pub(super) aborts: HashMap<ObjectKey, AbortHandle>,
    pub(super) began_at: Instant,
    warned_at: Option<Instant>,
}

impl<K: Watchable> Fetcher<K> {
    pub(super) fn new(metadata: &Cache<PartialObjectMeta<K>>, messages: Sender<Message<K>>) -> Self {
        Self {
            metadata: Arc::clone(metadata.objects()),
            status: Arc::clone(metadata.status()),
            dyntype: metadata.dyntype().clone(),
            decoder: Arc::new(Decoder::new(metadata.name(), metadata.dyntype())),
            messages,
            fetches: FuturesUnordered::new(),
            aborts: HashMap::new(),
            began_at: Instant::now(),
            warned_at: None,
        }
    }

    /// Overlapping watches may have different rights, so they take turns after a setback.
    fn client(&self, namespace: &str, setbacks: u32) -> Option<Client> {
        let watches = self.status.covering(namespace);
        let (_, watch) = &watches[(setbacks as usize).checked_rem(watches.len())?];
        Some(watch.server.as_ref()?.client.clone())
    }
}

/// Not through `Api`, which logs an answer that it cannot read. With no version given, the answer is current.
async fn get(client: Option<Client>, url: String, key: KeyRef<'_>, origin: &Arc<str>) -> Result<Raw, Error> {
    let fail = |kind: ErrorKind, reason: &str| error::unfetched(kind, origin, key, reason);
    let client = client.ok_or_else(|| fail(ErrorKind::Unwatched, "its watch was removed"))?;
    let request = Request::new(url).get(key.name, &GetParams::default());
    let mut request = request.map_err(|cause| fail(ErrorKind::Rejected, &cause.to_string()))?;
    request.extensions_mut().insert("get");
    let text = timeout(PATIENCE, client.request_text(request))
        .await
        .map_err(|_| fail(ErrorKind::Unavailable, &format!("no answer came within {PATIENCE:?}")))?
        .map_err(|cause| error::from_fetch(origin, key, &cause))?;
    let object = serde_json::from_str(&text).ok().filter(|object: &Raw| object.key() == key);
    object.ok_or_else(|| fail(ErrorKind::Unavailable, "the answer is not that object"))
}

impl<K: Watchable> Host for Fetcher<K> {
    type Watched = Watched<K>;
    type Object = Arc<K>;
    type Waiter = oneshot::Sender<Reply<Self>>;

    fn watched(&self, key: &ObjectKey) -> Option<Watched<K>> {
        self.metadata.get(key).map(Watched)
    }

    fn now(&self) -> Duration {
        self.began_at.elapsed()
    }

    fn fetch(&mut self, key: &ObjectKey, setbacks: u32) {
        let namespace = key.as_key_ref().namespace;
        let url = K::url_path(&self.dyntype, Some(namespace).filter(|namespace| !namespace.is_empty()));
        let (client, origin, own_key) =
            (self.client(namespace, setbacks), Arc::clone(&self.status.name), key.clone());
        let decoder = Arc::clone(&self.decoder);
        let fetch = async move {
            let outcome =
                get(client, url, own_key.as_key_ref(), &origin).await.map(|raw| Arrival::Raw(raw, decoder));
            (own_key, outcome)
        };
        let (fetch, abort) = abortable(fetch.boxed());
        self.fetches.push(fetch);
        self.aborts.insert(key.clone(), abort);
        self.status.counters.fetches.fetch_add(1, Relaxed);
    }

    fn cancel(&mut self, key: &ObjectKey) {
        if let Some(fetch) = self.aborts.remove(key) {
            fetch.abort();
        }
    }

    fn outdated(&self, key: &ObjectKey) -> Error {
        let reason = "the server answers with an older version than the watch has shown";
        error::unfetched(ErrorKind::Unavailable, &self.status.name, key.as_key_ref(), reason)
    }

    fn stalled(&self, key: &ObjectKey) -> Error {
        let reason = "the other fetches in its namespace keep failing";
        error::unfetched(ErrorKind::Unavailable, &self.status.name, key.as_key_ref(), reason)
    }

    fn report(&mut self, error: &Error) {
        self.status.counters.count_error(error);
        if self.warned_at.is_some_and(|last| last.elapsed() < WARNING_PERIOD) {
            return tracing::debug!(source = error.origin(), %error, "fetch failed");
        }
        self.warned_at = Some(Instant::now());
        tracing::warn!(source = error.origin(), %error, "fetch failed");
    }

    fn lease(&self, key: &ObjectKey) -> Lease {
        let (messages, key) = (self.messages.clone(), key.clone());
        Lease::new(move || _ = messages.send(Message::Released(key.clone())))
    }

    fn wake(&mut self, lease: Term) {
        self.metadata.notify(Update::Voided(lease));
    }

    fn reply(&mut self, waiter: Self::Waiter, reply: Reply<Self>) {
        waiter.send(reply).ok();
    }

    fn has_left(waiter: &Self::Waiter) -> bool {
        waiter.is_canceled()
    }
}
