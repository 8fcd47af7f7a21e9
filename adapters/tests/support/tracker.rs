//! A real controller whose reconciles the test makes itself.

use kube::{ResourceExt, runtime::reflector::ObjectRef};
use kube_lockfree::{Action, Causes, ControllerBuilder, ControllerHandle, Error, Reads, Watchable, source};
use std::{
    collections::{BTreeMap, HashMap},
    mem,
    sync::{Arc, Mutex},
    time::Duration,
};
use tokio::{sync::oneshot, task::JoinHandle, time::sleep};

#[derive(Default)]
struct Shared {
    /// Where the next reconcile of each object is to hand over its reads, and what it waits for before it ends.
    wanted: HashMap<String, (oneshot::Sender<Reads>, oneshot::Receiver<()>)>,
    triggered: BTreeMap<String, Causes>,
}

/// A reconcile that the test has not asked for reads nothing, so it ends its object's dependencies.
pub struct Tracker<K: Watchable> {
    shared: Arc<Mutex<Shared>>,
    requests: source::Sender<ObjectRef<K>>,
    /// Dropping one ends that object's reconcile.
    running: HashMap<String, oneshot::Sender<()>>,
    pub handle: ControllerHandle,
    task: JoinHandle<Result<(), Error>>,
}

async fn reconcile<K: Watchable>(
    object: Arc<K>,
    reads: Reads,
    shared: Arc<Mutex<Shared>>,
) -> Result<Action, Error> {
    let path = Vec::from_iter(object.namespace().into_iter().chain([object.name_any()])).join("/");
    let wanted = shared.lock().unwrap().wanted.remove(&path);
    if let Some((hand_over, end)) = wanted {
        hand_over.send(reads).ok();
        end.await.ok();
    } else {
        shared.lock().unwrap().triggered.entry(path).or_default().merge(reads.causes().clone());
    }
    Ok(Action::await_change())
}

impl<K: Watchable<DynamicType: Default>> Tracker<K> {
    /// The objects that are there now count as reconciled.
    pub async fn start(builder: ControllerBuilder<K>) -> Self {
        let (shared, (requests, inbox)) = (Arc::default(), source::channel("test", usize::MAX));
        let handle = builder.handle();
        let task =
            tokio::spawn(builder.concurrency(0).triggered_by(inbox).run(reconcile, Arc::clone(&shared)));
        let mut this = Self { shared, requests, running: HashMap::new(), handle, task };
        testbed::eventually("the controller runs", async || this.handle.health().is_ready()).await;
        this.take_causes().await;
        this
    }

    /// Begins a reconcile of `[NAMESPACE/]NAME`. It lasts until the next one, or until the triggers are taken.
    pub async fn reads(&mut self, path: &str) -> Reads {
        let ((hand_over, reads), (running, end)) = (oneshot::channel(), oneshot::channel());
        self.shared.lock().unwrap().wanted.insert(path.into(), (hand_over, end));
        self.running.insert(path.into(), running);
        let request = path
            .split_once('/')
            .map_or(ObjectRef::new(path), |(namespace, name)| ObjectRef::new(name).within(namespace));
        self.requests.send(request).unwrap();
        reads.await.unwrap()
    }

    /// Ends the reconciles, and gives why each object was triggered since the last call. The clock must be paused.
    pub async fn take_causes(&mut self) -> BTreeMap<String, Causes> {
        self.running.clear();
        sleep(Duration::from_millis(1)).await;
        mem::take(&mut self.shared.lock().unwrap().triggered)
    }

    #[allow(dead_code, reason = "not each test crate asks")]
    pub async fn take_triggered(&mut self) -> Vec<String> {
        self.take_causes().await.into_keys().collect()
    }
}

impl<K: Watchable> Drop for Tracker<K> {
    fn drop(&mut self) {
        self.task.abort();
    }
}
