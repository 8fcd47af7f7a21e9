//! One reconcile's reads.

mod source;

pub use source::Source;

use super::attachment::Attachment;
use crate::{
    Cause, Causes, Equivalent, Error, ErrorKind, KeyRef, ObjectKey,
    collection::{Collection, Node, Tracker},
    dependency::{self, Lease},
    graph::Label,
    key::with_namespace_of,
    schedule::Run,
    table::{Query, Term, scope},
};
use futures::{
    FutureExt,
    future::{Either, select},
};
use std::{
    hash::Hash,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

/// How often a read that waits for a write looks whether it must fail instead.
const REFUSAL_CHECK_PERIOD: Duration = Duration::from_secs(1);

/// What one reconcile reads through. Reading is what subscribes: its object is reconciled again when a row that it read
/// changes, appears or goes, and when a row enters, changes within or leaves a list that it made.
///
/// There are three reads, for every [`Source`] alike: [`get`](Self::get), [`get_by`](Self::get_by) and
/// [`list`](Self::list). Each becomes a dependency before it happens, so no update can slip between the two. After a
/// reconcile that succeeds, the dependencies are exactly what it read. One that fails, panics or times out keeps the
/// earlier ones too. Reads may run concurrently, say in `join!`, and clones belong to the same reconcile.
///
/// # When a read waits
///
/// - While a watch that it needs has yet to list, and that list makes progress.
/// - Until its source shows the writes of this object's reconciles that could change its answer.
/// - Until a derived collection is as new as the object, and as all that this reconcile has read.
/// - While an on-demand cache fetches an object.
///
/// # When a read fails
///
/// Whenever an answer would be a guess. The reconcile is triggered again once there is an answer.
///
/// - The row's error: it is [`Undecodable`](ErrorKind::Undecodable), a function has [`Panicked`](ErrorKind::Panicked) or
///   [`Failed`](ErrorKind::Failed) on it, or it cannot be fetched.
/// - [`Unwatched`](ErrorKind::Unwatched): no watch covers its namespace.
/// - A watch's own error: the server refuses a first list that may have the row, such a list has made no progress for
///   50 s, or the server has kept refusing a watch that had listed for 15 s.
/// - [`Stale`](ErrorKind::Stale): the cache's staleness limit has passed.
/// - [`Stopped`](ErrorKind::Stopped): the source has stopped, and the controller will too.
#[derive(Clone)]
pub struct Reads {
    pub(super) run: Arc<Run<Cause>>,
    pub(super) attachment: Arc<Attachment>,
    /// That of its object.
    pub(super) uid: Option<Term>,
    /// What it has read, if the controller keeps a graph.
    pub(super) labels: Option<Arc<Mutex<Vec<Label>>>>,
}

type KeyOf<S> = <<S as Source>::Collection as Collection>::Key;

impl Reads {
    /// The object that is reconciled.
    #[must_use]
    pub fn object(&self) -> &ObjectKey {
        self.run.reads.reader()
    }

    /// Why this reconcile runs. Of an object or list that was read, only the first change is named, as later ones
    /// trigger nothing until it is read again.
    #[must_use]
    pub fn causes(&self) -> Causes {
        self.run.causes.clone()
    }

    /// Reads a row by namespace and name, and depends on it, even if it does not exist. A cluster-scoped object is found
    /// under any namespace.
    ///
    /// # Errors
    /// See [above](#when-a-read-fails).
    pub async fn get<S: Source<Collection: Collection<Key = ObjectKey>>>(
        &self,
        from: &S,
        namespace: &str,
        name: &str,
    ) -> Result<Option<S::Output>, Error> {
        let (rows, key) = (from.collection(), KeyRef { namespace, name });
        let found = self.answer(rows, namespace, Some(name), || self.try_get(rows, key)).await;
        self.label(|| Label::of_object(rows, key));
        let Some(found) = found? else { return Ok(None) };
        from.load(self, found).await
    }

    /// Reads a row by its key, and depends on it, even if it does not exist.
    ///
    /// # Errors
    /// See [above](#when-a-read-fails).
    pub async fn get_by<S, Q>(&self, from: &S, key: &Q) -> Result<Option<S::Output>, Error>
    where
        S: Source,
        Q: Hash + Equivalent<KeyOf<S>> + ToOwned<Owned = KeyOf<S>> + ?Sized,
    {
        let (rows, namespace) = (from.collection(), with_namespace_of(key, str::to_owned));
        let found = self.answer(rows, &namespace, None, || self.try_get_by(rows, key, &namespace)).await;
        self.label(|| Label::of_key(rows, &key.to_owned()));
        let Some(found) = found? else { return Ok(None) };
        from.load(self, found).await
    }

    /// The rows that `query` selects, in no particular order. It depends on the result. A cache gives objects, and any
    /// other source gives each row with its key.
    ///
    /// # Errors
    /// As for a read of any row that the query may select, unless the query [skips](Query::skips) that error. Only its
    /// namespace, labels and owners can rule out a row that has an error.
    pub async fn list<S: Source>(
        &self,
        from: &S,
        query: &Query<<S::Collection as Collection>::Value>,
    ) -> Result<Vec<S::Item>, Error> {
        let rows = from.collection();
        let found = self
            .answer(rows, query.namespace().unwrap_or_default(), None, || self.try_list(rows, query))
            .await;
        self.label(|| Label::of_list(rows, query));
        from.load_all(self, query, found?).await
    }

    /// Whether the server lacks the optional kind of `cache`. The reconcile depends on that.
    ///
    /// # Errors
    /// That of a watch, unless another works.
    pub async fn is_absent(&self, cache: &impl Collection) -> Result<bool, Error> {
        self.answer(cache, "", None, || self.try_is_absent(cache)).await
    }

    /// For a [`Source`]: depends on `lease`, unless that is void. Its collection must have been read already.
    #[must_use]
    pub fn keep(&self, lease: &Lease) -> bool {
        self.run.reads.keep(lease)
    }

    /// Makes a read, again whenever it has had to wait for a list. With a `name`, it reads only that.
    ///
    /// The waits are rare, and boxed so that they add nothing to the size of each reconcile's future.
    async fn answer<C: Collection, T: Send>(
        &self,
        input: &C,
        namespace: &str,
        name: Option<&str>,
        read: impl Fn() -> Result<T, Error>,
    ) -> Result<T, Error> {
        if !self.run.writes.is_empty() {
            let mut shown = self.wait_for_writes(input.as_collection().node(), namespace, name).boxed();
            loop {
                // A cache that is refused, now or during the wait, will not come to show them.
                let gaps =
                    input.as_collection().table.read(|state| state.coverage().gaps_in(scope(namespace)));
                if gaps.unavailable.is_some()
                    && let Some(error) = read().err().filter(|error| error.kind() != ErrorKind::Unlisted)
                {
                    return Err(error);
                }
                let check = async { (self.attachment.options.sleep)(REFUSAL_CHECK_PERIOD).await };
                if let Either::Left(_) = select(&mut shown, check.boxed()).await {
                    break;
                }
            }
        }
        loop {
            let mut caught_up = None;
            if let Some(node) = input.as_collection().as_derived() {
                let (reads, is_fresh) = self.run.freshness.of(node.id);
                if !is_fresh {
                    node.catch_up().boxed().await;
                }
                caught_up = Some((node.id, reads));
            }
            let answer = read();
            let Some(list) = answer.as_ref().err().and_then(Error::list) else {
                self.run.freshness.count_read(caught_up);
                return answer;
            };
            list.clone().released().boxed().await;
            self.run.freshness.count_read(None);
        }
    }

    async fn wait_for_writes(&self, input: Arc<Node>, namespace: &str, name: Option<&str>) {
        let log = &self.run.writes;
        for write in log.awaited_by(input.id, name.map(|name| KeyRef { namespace, name })) {
            if scope(namespace)
                .zip(scope(write.key.as_key_ref().namespace))
                .is_some_and(|(read, written)| read != written)
            {
                continue;
            }
            if !input.shows(&write) {
                input.catch_up_with(&write).await;
            }
            log.mark_shown(&write, input.id);
        }
    }

    fn label(&self, label: impl FnOnce() -> Label) {
        if let Some(labels) = &self.labels {
            let label = label();
            labels.lock().unwrap_or_else(PoisonError::into_inner).push(label);
        }
    }
}

impl Tracker for Reads {
    type Reader = ObjectKey;

    const SORTS: bool = false;

    fn reads(&self) -> &dependency::Reads<ObjectKey> {
        &self.run.reads
    }

    fn object(&self) -> (&str, Option<Term>) {
        (self.object().as_key_ref().namespace, self.uid)
    }

    fn follow(&self, input: &impl Collection) {
        self.attachment.subscribe_to(input, &self.run);
    }
}

opaque_debug!(Reads, object: |it| it.object());
