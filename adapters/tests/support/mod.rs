//! Helpers that the scripted and the cluster tests share.

use futures::{FutureExt, Stream, StreamExt, future::BoxFuture};
use kube::{
    ResourceExt,
    runtime::{Controller, controller::Action},
};
use kube_lockfree::{ControllerBuilder, Reads, Watchable};
use std::{
    fmt::Debug,
    io,
    sync::{Arc, Mutex},
};
use tokio::task::JoinHandle;

pub fn names<K: Watchable>(objects: impl IntoIterator<Item = Arc<K>>) -> Vec<String> {
    let mut names = Vec::from_iter(objects.into_iter().map(|object| object.name_any()));
    names.sort();
    names
}

/// The items that are ready now, as their `Debug` text, with errors as their kind.
pub fn drain<T: Debug>(
    events: &mut (impl Stream<Item = Result<T, kube_lockfree::Error>> + Unpin),
) -> Vec<String> {
    let ready = std::iter::from_fn(|| events.next().now_or_never().flatten());
    ready
        .map(|event| event.map_or_else(|error| format!("{:?}", error.kind()), |event| format!("{event:?}")))
        .collect()
}

pub type Outcome = BoxFuture<'static, anyhow::Result<()>>;

/// A running controller that notes whom it reconciled.
pub struct Running {
    reconciled: Arc<Mutex<Vec<String>>>,
    /// The controller's errors, once it ends.
    pub task: JoinHandle<Vec<String>>,
}

impl Running {
    pub fn start<K: Watchable<DynamicType = ()>>(
        builder: ControllerBuilder<K>,
        reconcile: impl Fn(Arc<K>, Reads<K>) -> Outcome + Send + 'static,
    ) -> Self {
        let tracker = builder.tracker();
        Self::of(builder.build(), move |object| reconcile(Arc::clone(&object), tracker.begin(&object)))
    }

    pub fn of<K: Watchable<DynamicType = ()>>(
        controller: Controller<K>,
        reconcile: impl Fn(Arc<K>) -> Outcome + Send + 'static,
    ) -> Self {
        let reconciled: Arc<Mutex<Vec<String>>> = Arc::default();
        let note = move |object: Arc<K>, reconciled: Arc<Mutex<Vec<String>>>| {
            let name = object.name_any();
            reconcile(object).map(move |outcome| {
                reconciled.lock().unwrap().push(name);
                outcome.map(|()| Action::await_change()).map_err(io::Error::other)
            })
        };
        let results = controller.run(note, |_, _, _| Action::await_change(), Arc::clone(&reconciled));
        let errors = results.filter_map(async |result| result.err().map(|error| error.to_string()));
        Self { reconciled, task: tokio::spawn(errors.collect()) }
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

pub fn idle<K>(_: Arc<K>) -> Outcome {
    async { Ok(()) }.boxed()
}
