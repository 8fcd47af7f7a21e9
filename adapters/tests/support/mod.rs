//! Helpers that the scripted and the cluster tests share.

use futures::{FutureExt, Stream, StreamExt, future::BoxFuture};
use kube::ResourceExt;
use kube_lockfree::{Action, ControllerBuilder, Error, Reads, Watchable};
use std::{
    fmt::Debug,
    sync::{Arc, Mutex},
};
use tokio::task::JoinHandle;

pub fn names<K: Watchable>(objects: impl IntoIterator<Item = Arc<K>>) -> Vec<String> {
    let mut names = Vec::from_iter(objects.into_iter().map(|object| object.name_any()));
    names.sort();
    names
}

/// The items that are ready now, as their `Debug` text, with errors as their kind.
pub fn drain<T: Debug>(events: &mut (impl Stream<Item = Result<T, Error>> + Unpin)) -> Vec<String> {
    let ready = std::iter::from_fn(|| events.next().now_or_never().flatten());
    ready
        .map(|event| event.map_or_else(|error| format!("{:?}", error.kind()), |event| format!("{event:?}")))
        .collect()
}

pub type Outcome = BoxFuture<'static, anyhow::Result<()>>;

/// A running controller that notes whom it reconciled. It retries no error, so each reconcile was triggered.
pub struct Running {
    reconciled: Arc<Mutex<Vec<String>>>,
    /// How the controller ends.
    pub task: JoinHandle<Result<(), Error>>,
}

impl Running {
    pub fn start<K: Watchable>(
        builder: ControllerBuilder<K>,
        reconcile: impl Fn(Arc<K>, Reads) -> Outcome + Send + Sync + 'static,
    ) -> Self {
        let reconciled: Arc<Mutex<Vec<String>>> = Arc::default();
        let note = move |object: Arc<K>, reads: Reads, reconciled: Arc<Mutex<Vec<String>>>| {
            let name = object.name_any();
            reconcile(object, reads).map(move |outcome| {
                reconciled.lock().unwrap().push(name);
                outcome.map(|()| Action::await_change())
            })
        };
        let controller = builder.run(note, Arc::clone(&reconciled));
        Self { reconciled, task: tokio::spawn(controller.error_policy(|_, _, _| Action::await_change())) }
    }

    /// Who was reconciled since the last call, once each.
    pub fn take(&self) -> Vec<String> {
        let mut names = std::mem::take(&mut *self.reconciled.lock().unwrap());
        names.sort();
        names.dedup();
        names
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.task.abort();
    }
}

pub fn idle<K>(_: Arc<K>, _: Reads) -> Outcome {
    async { Ok(()) }.boxed()
}
