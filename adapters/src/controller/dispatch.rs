//! Hands the objects that are due to kube's scheduler, a slice at a time.
//!
//! That scheduler takes requests until there are none, and only then starts a reconcile. So after each slice the
//! dispatcher has none, until the runtime has run its other tasks.

use crate::{
    cache::{Cache, Update},
    error::Error,
    object::Watchable,
    observe::{Cause, CauseKind, Causes, export},
    pace::pause,
    reads::{Inlet, Triggers, Wakeups},
};
use futures::{FutureExt, Stream, StreamExt, channel::mpsc, future::BoxFuture, stream};
use kube_lockfree_core::ledger::{KeyRef, ObjectKey};
use kube_runtime::reflector::ObjectRef;
use std::{
    iter, mem,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker, ready},
    vec,
};

/// The most updates that are taken from each source, and the most requests that are made, between two pauses.
const SLICE: usize = 256;

pub(crate) struct Dispatcher<K: Watchable> {
    owners: Cache<K>,
    sources: Vec<Triggers>,
    tracked: Inlet,
    requests: vec::IntoIter<ObjectRef<K>>,
    /// Updates and requests since the stream was last pending.
    handled: usize,
    pause: Option<BoxFuture<'static, ()>>,
    has_stopped: bool,
}

impl<K: Watchable> Dispatcher<K> {
    pub(super) fn new(owners: Cache<K>, mut sources: Vec<Triggers>, tracked: Inlet) -> Self {
        let (name, wakeups) = (Arc::clone(owners.name()), Arc::clone(tracked.wakeups()));
        sources.extend(own_triggers(&owners, &wakeups));
        let export = move |()| {
            export::edges(&name, wakeups.edges());
            Ok(())
        };
        sources.push(export::ticks().map(export).boxed());
        Self {
            owners,
            sources,
            tracked,
            requests: vec::IntoIter::default(),
            handled: 0,
            pause: None,
            has_stopped: false,
        }
    }

    /// Lets each source make objects due.
    fn take_updates(&mut self, cx: &mut Context<'_>) -> Result<(), Error> {
        while let Poll::Ready(Some(Ok(triggers))) = self.tracked.sources.poll_next_unpin(cx) {
            self.sources.push(triggers);
        }
        let mut outcome: Result<(), Error> = Ok(());
        self.sources.retain_mut(|source| {
            for _ in 0..SLICE {
                match source.poll_next_unpin(cx) {
                    Poll::Ready(Some(Ok(()))) => self.handled += 1,
                    Poll::Ready(Some(Err(error))) => outcome = Err(error),
                    Poll::Ready(None) => return false,
                    Poll::Pending => break,
                }
            }
            true
        });
        outcome
    }

    fn take_due(&mut self, cx: &mut Context<'_>) {
        let wakeups = self.tracked.wakeups();
        let mut dependencies = wakeups.lock();
        dependencies.keep_up(cx.waker());
        let due = Vec::from_iter(iter::from_fn(|| dependencies.next_due_with_causes()).take(SLICE));
        wakeups.count_edges(&mut dependencies);
        drop(dependencies);
        if !due.is_empty() {
            tracing::trace!(source = %self.owners.name(), requests = due.len(), "dispatch");
        }
        self.handled += due.len();
        let due = resolve(&self.owners, due.into_iter().map(|(key, causes)| (key, Causes(causes))));
        export::triggers(self.owners.name(), due.iter().map(|(_, _, causes)| causes));
        let announce = |(key, request, causes): (ObjectKey, ObjectRef<K>, Causes)| {
            tracing::debug!(
                target: "kube_lockfree::causes",
                source = %self.owners.name(),
                object = key.as_key_ref().to_string(),
                %causes,
                "triggered"
            );
            wakeups.unclaimed.add(key, causes);
            request
        };
        self.requests = Vec::from_iter(due.into_iter().map(announce)).into_iter();
    }

    /// Every request that is due now, with no pauses.
    pub(crate) fn drain(&mut self) -> Result<Vec<ObjectRef<K>>, Error> {
        let (mut requests, mut cx) = (Vec::new(), Context::from_waker(Waker::noop()));
        loop {
            self.take_updates(&mut cx)?;
            self.take_due(&mut cx);
            requests.extend(&mut self.requests);
            if mem::take(&mut self.handled) == 0 {
                return Ok(requests);
            }
        }
    }
}

impl<K: Watchable> Unpin for Dispatcher<K> {}

/// An error says that a cache has stopped, so that the controller could only go on with stale data.
impl<K: Watchable> Stream for Dispatcher<K> {
    type Item = Result<ObjectRef<K>, Error>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        while !self.has_stopped {
            if let Some(request) = self.requests.next() {
                return Poll::Ready(Some(Ok(request)));
            }
            if self.handled >= SLICE {
                (self.handled, self.pause) = (0, Some(pause().boxed()));
            }
            if let Some(pause) = &mut self.pause {
                ready!(pause.poll_unpin(cx));
                self.pause = None;
            }
            let before = self.handled;
            if let Err(error) = self.take_updates(cx) {
                self.has_stopped = true;
                return Poll::Ready(Some(Err(error)));
            }
            self.take_due(cx);
            if self.handled == before {
                self.handled = 0;
                break;
            }
        }
        Poll::Pending
    }
}

impl<K: Watchable> Drop for Dispatcher<K> {
    fn drop(&mut self) {
        export::edges(self.owners.name(), 0);
    }
}

fn own_triggers<K: Watchable>(owners: &Cache<K>, wakeups: &Arc<Wakeups>) -> [Triggers; 2] {
    let (doubt, doubted) = mpsc::unbounded::<Vec<ObjectKey>>();
    let updates = wakeups.follow(owners.name(), owners.filtered_updates(), move |wakeups, source, update| {
        // Deletions may have been missed.
        if matches!(update, Update::Initial(_) | Update::Resync(_)) {
            doubt.unbounded_send(wakeups.lock().readers().cloned().collect()).ok();
            doubt.unbounded_send(wakeups.unclaimed.objects()).ok();
        }
        let request = |key: &ObjectKey| {
            wakeups.request([key.clone()], &Cause::of_object(CauseKind::OwnChange, source, Some(key)))
        };
        match update {
            Update::Initial(_) => wakeups.wake_all(source, CauseKind::Start),
            // If a new owner of that name loses dependencies too, its own addition is still to come.
            Update::Changed(changed) if changed.new_value().is_none() => wakeups.forget(changed.key()),
            Update::Changed(changed) => request(changed.key()),
            // Whatever the filter says of the mended object, its requeues were lost while it was bad.
            Update::Upset(upset) => request(&upset.key),
            _ => {}
        }
    });
    let (owners, wakeups) = (owners.clone(), Arc::clone(wakeups));
    let sweep = doubted.flat_map(stream::iter).map(move |reader| {
        if owners.objects().read(|owners| owners.get(&reader).is_none()) {
            wakeups.forget(&reader);
        }
        Ok(())
    });
    [updates, sweep.boxed()]
}

/// Names each object as the cache does. Otherwise a cluster-scoped one that is triggered with a
/// namespace would be reconciled twice at once. An absent or undecodable one triggers itself later.
fn resolve<K: Watchable>(
    cache: &Cache<K>,
    due: impl Iterator<Item = (ObjectKey, Causes)>,
) -> Vec<(ObjectKey, ObjectRef<K>, Causes)> {
    let undecodables = cache.undecodables().snapshot();
    cache.objects().read(|contents| {
        let request = |(key, causes): (ObjectKey, Causes)| {
            let by_name = || contents.get_key_value(&key.as_key_ref().without_namespace()?);
            let (key, object) = contents.get_key_value(&key).or_else(by_name)?;
            let KeyRef { namespace, name } = key.as_key_ref();
            let mut reference = ObjectRef::new_with(name, cache.dyntype().clone());
            // Only the object tells an empty namespace from none, but it is seldom in the CPU's cache.
            reference.namespace =
                if namespace.is_empty() { object.meta().namespace.clone() } else { Some(namespace.into()) };
            undecodables.get(key).is_none().then(|| (key.clone(), reference, causes))
        };
        due.filter_map(request).collect()
    })
}
