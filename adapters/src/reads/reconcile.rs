//! One reconcile's reads.

use super::{
    attachment::Attachment,
    follower::{Answer, Follower},
    label::Label,
};
use crate::{
    cache::Cache,
    collection::{self, Collection, failure, scope},
    error::Error,
    object::Watchable,
    observe::{Cause, Causes},
    query::Query,
};
use futures::FutureExt;
use kube_lockfree_core::{
    KeyRef, ObjectKey,
    dependency::{self, Lease},
    schedule::Run,
    table::Part,
};
use std::{
    fmt,
    sync::{Arc, Mutex, PoisonError},
    task::Poll,
    time::Duration,
};
use tokio::time::timeout;

/// How often a read that waits for a write looks whether it must fail instead.
const REFUSAL_CHECK_PERIOD: Duration = Duration::from_secs(1);

tokio::task_local! {
    /// Those of the reconcile that is being polled.
    static CURRENT: Reads;
}

/// What one reconcile reads through. Reading is what subscribes: its object is reconciled again when an object that it
/// read changes, appears or goes, and when an object enters, changes within or leaves a list that it made.
///
/// Each read becomes a dependency before it happens, so no update can slip between the two. After a reconcile that
/// succeeds, the dependencies are exactly what it read. One that fails, panics or times out keeps the earlier ones too.
///
/// A read first waits until its cache shows the [writes](crate::track_writes) of this object's reconciles that could
/// change its answer. Reads may run concurrently, say in `join!`, and clones belong to the same reconcile.
///
/// ```
/// # use k8s_openapi::api::core::v1::{Pod, Secret, Service};
/// # use kube::core::Selector;
/// # use kube_lockfree::{Action, Caches, Error, Query, Reads};
/// # use std::sync::Arc;
/// async fn reconcile(service: Arc<Service>, reads: Reads, caches: Arc<Caches>) -> Result<Action, Error> {
///     let tls = reads.get(&caches.get::<Secret>(), "prod", "tls").await?;
///     let web = Selector::from_iter([("tier", "web")]);
///     let backends = reads.list(&caches.get::<Pod>(), &Query::all().matching(web)).await?;
///     // ...act on `tls` and `backends`...
///     Ok(Action::await_change())
/// }
/// ```
#[derive(Clone)]
pub struct Reads {
    pub(crate) run: Arc<Run<Cause>>,
    pub(crate) attachment: Arc<Attachment>,
    /// What it has read, if the controller keeps a graph.
    labels: Option<Arc<Mutex<Vec<Label>>>>,
}

impl Reads {
    pub(crate) fn new(run: Arc<Run<Cause>>, attachment: &Arc<Attachment>) -> Self {
        Self { run, attachment: Arc::clone(attachment), labels: attachment.keeps_graph().then(Arc::default) }
    }

    /// Those of the reconcile that this task is in, if any.
    pub(crate) fn current() -> Option<Self> {
        CURRENT.try_with(Self::clone).ok()
    }

    pub(crate) fn object(&self) -> &ObjectKey {
        self.run.reads.reader()
    }

    /// Why this reconcile runs. Of an object or list that was read, only the first change is named, as later ones
    /// trigger nothing until it is read again.
    #[must_use]
    pub fn causes(&self) -> Causes {
        Causes(self.run.causes.clone())
    }

    /// Makes the [writes](crate::track_writes) of `future` count as this reconcile's. Only a task that the reconcile
    /// spawns, and waits for, needs it.
    ///
    /// ```
    /// # use k8s_openapi::api::core::v1::ConfigMap;
    /// # use kube::Api;
    /// # use kube_lockfree::Reads;
    /// # async fn create(reads: Reads, api: Api<ConfigMap>, map: ConfigMap) -> anyhow::Result<()> {
    /// tokio::spawn(reads.scope(async move { api.create(&Default::default(), &map).await })).await??;
    /// # Ok(())
    /// # }
    /// ```
    pub fn scope<F: Future>(&self, future: F) -> impl Future<Output = F::Output> + use<F> {
        CURRENT.scope(self.clone(), future)
    }

    /// Reads an object as [`Cache::get`] does, and depends on it, even if it does not exist.
    ///
    /// It waits only while a watch that covers `namespace` has yet to list, and that list makes progress.
    ///
    /// # Errors
    /// Whenever an answer would be a guess. The reconcile is triggered again once there is an answer.
    ///
    /// - [`Undecodable`](crate::ErrorKind::Undecodable): the object does not deserialize.
    /// - [`Unwatched`](crate::ErrorKind::Unwatched): no watch covers `namespace`.
    /// - A watch's own error: the server refuses every first list that covers `namespace`, such a list has made
    ///   no progress for 50 s, or the server has kept refusing a watch that had listed for 15 s.
    /// - [`Stale`](crate::ErrorKind::Stale): the [staleness limit](crate::CacheBuilder::staleness_limit) has passed.
    /// - [`Stopped`](crate::ErrorKind::Stopped): the cache has stopped, and the controller will too.
    pub async fn get<Input: Watchable>(
        &self,
        cache: &Cache<Input>,
        namespace: &str,
        name: &str,
    ) -> Result<Option<Arc<Input>>, Error> {
        self.answer(cache, Some(namespace), Some(name), || {
            self.try_get(cache, KeyRef { namespace, name }, None)
        })
        .await
    }

    /// What `part` makes of an object. The reconcile is triggered only when that differs, or the object comes or goes.
    ///
    /// `part` must be pure. It also runs in the controller's task, on both sides of each change of the object. It
    /// captures nothing, so that one comparison serves all who read that part.
    ///
    /// ```
    /// # use k8s_openapi::api::core::v1::{Pod, Service};
    /// # use kube_lockfree::{Cache, Error, Reads};
    /// async fn address(reads: &Reads, pods: &Cache<Pod>) -> Result<Option<String>, Error> {
    ///     Ok(reads.get_part(pods, "prod", "db-0", |pod| pod.status.as_ref()?.pod_ip.clone()).await?.flatten())
    /// }
    /// ```
    ///
    /// # Errors
    /// As for [`Reads::get`].
    pub async fn get_part<Input: Watchable, P: PartialEq + 'static>(
        &self,
        cache: &Cache<Input>,
        namespace: &str,
        name: &str,
        part: fn(&Input) -> P,
    ) -> Result<Option<P>, Error> {
        let (key, tracked) = (KeyRef { namespace, name }, Part::new(part));
        let object = self
            .answer(cache, Some(namespace), Some(name), || self.try_get(cache, key, Some(&tracked)))
            .await?;
        Ok(object.as_deref().map(part))
    }

    /// Lists objects as [`Cache::list`] does, and depends on the result.
    ///
    /// # Errors
    /// As for [`Reads::get`]. A query across namespaces leaves out those that the server refuses.
    ///
    /// It fails on an object that does not deserialize, unless its namespace, labels or owners rule it out, or
    /// the query [skips such objects](Query::skip_undecodable).
    pub async fn list<Input: Watchable>(
        &self,
        cache: &Cache<Input>,
        query: &Query<Input>,
    ) -> Result<Vec<Arc<Input>>, Error> {
        let objects =
            self.answer(cache, query.namespace(), None, || self.try_list(cache, query, None)).await?;
        Ok(objects.into_iter().map(|(_, object)| object).collect())
    }

    /// As [`Reads::list`], for a [part](Reads::get_part) of each object. The reconcile is triggered only when an
    /// object enters or leaves the list, or its part differs.
    ///
    /// # Errors
    /// As for [`Reads::list`].
    pub async fn list_parts<Input: Watchable, P: PartialEq + 'static>(
        &self,
        cache: &Cache<Input>,
        query: &Query<Input>,
        part: fn(&Input) -> P,
    ) -> Result<Vec<P>, Error> {
        let tracked = Part::new(part);
        let objects = self
            .answer(cache, query.namespace(), None, || self.try_list(cache, query, Some(&tracked)))
            .await?;
        Ok(objects.iter().map(|(_, object)| part(object)).collect())
    }

    /// Whether the server lacks this [optional](crate::CacheBuilder::optional) kind. The reconcile depends on that.
    ///
    /// # Errors
    /// As for [`Reads::list`] across namespaces, but never for an object that does not deserialize.
    pub async fn is_absent<Input: Watchable>(&self, cache: &Cache<Input>) -> Result<bool, Error> {
        self.answer(cache, None, None, || self.try_is_absent(cache)).await
    }

    /// Depends on `lease`, unless it is void. Its cache must have been read already.
    pub(super) fn keep(&self, lease: &Lease) -> bool {
        self.run.reads.keep(lease)
    }

    /// Makes a read, again whenever it has had to wait for `input` to list. With a `name`, it reads only that.
    ///
    /// The waits are rare, and boxed so that they add nothing to the size of each reconcile's future.
    pub(super) async fn answer<T>(
        &self,
        input: &impl Collection,
        namespace: Option<&str>,
        name: Option<&str>,
        read: impl Fn() -> Answer<T>,
    ) -> Result<T, Error> {
        if !self.run.writes.is_empty() {
            let key = namespace.zip(name).map(|(namespace, name)| KeyRef { namespace, name });
            let mut shown = self.wait_for_writes(input, namespace, key).boxed();
            loop {
                // A cache that is refused, now or during the wait, will not come to show them.
                if failure(input.verdict(scope(namespace))).is_some()
                    && let Poll::Ready(Err(error)) = read()
                {
                    return Err(error);
                }
                if timeout(REFUSAL_CHECK_PERIOD, &mut shown).boxed().await.is_ok() {
                    break;
                }
            }
        }
        loop {
            if let Poll::Ready(answer) = read() {
                return answer;
            }
            input.settled(scope(namespace)).boxed().await;
        }
    }

    async fn wait_for_writes(
        &self,
        input: &impl Collection,
        namespace: Option<&str>,
        key: Option<KeyRef<'_>>,
    ) {
        let (probe, log) = (input.probe(), &self.run.writes);
        for write in log.awaited_by(probe.space(), key) {
            let written_in = write.key.as_key_ref().namespace;
            if scope(namespace).zip(scope(Some(written_in))).is_some_and(|(read, written)| read != written) {
                continue;
            }
            if !collection::shows(&probe, &write) {
                collection::catch_up(Arc::clone(&probe), &write).await;
            }
            log.mark_shown(&write, probe.space());
        }
    }

    /// `None` unless the controller keeps a graph.
    pub(crate) fn labels(&self) -> Option<Vec<Label>> {
        Some(self.labels.as_ref()?.lock().unwrap_or_else(PoisonError::into_inner).clone())
    }
}

impl Follower for Reads {
    type Reader = ObjectKey;

    const LEAVES_OUT_REFUSED: bool = true;

    fn reads(&self) -> &dependency::Reads<ObjectKey> {
        &self.run.reads
    }

    fn follow(&self, input: &impl Collection) {
        self.attachment.subscribe_to(input);
    }

    fn label(&self, label: impl FnOnce() -> Label) {
        if let Some(labels) = &self.labels {
            let label = label();
            labels.lock().unwrap_or_else(PoisonError::into_inner).push(label);
        }
    }
}

impl fmt::Debug for Reads {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Reads({})", self.object())
    }
}
