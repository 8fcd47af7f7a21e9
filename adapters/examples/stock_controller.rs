//! Keeps kube's own `Controller`, and reports the image pull Secrets that each Pod names and that do not exist.
//!
//! A `RefIndex` knows which Pods read a Secret, so no mapper scans the store. `deduplicate` spares them the Secrets that
//! a relist merely repeats, and finds those that went during a disconnect. Three rules keep each report current:
//!
//! 1. A reconcile registers each edge, and then reads the Secret.
//! 2. A change is looked up in the index only once the store shows it.
//! 3. A Pod's edges go when that Pod has gone, and no sooner.
//!
//! `Controller::reconcile_on` needs kube-runtime's feature `unstable-runtime-reconcile-on`.

use anyhow::Result;
use futures::{Stream, StreamExt, channel::mpsc, stream};
use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::{
    Api, Client, ResourceExt,
    runtime::{
        Controller, WatchStreamExt,
        controller::Action,
        reflector::{self, ObjectRef, Store, store::Writer},
        watcher::{self, Config, Event, watcher},
    },
};
use kube_lockfree::{RefIndex, ResourceVersionMap, Scope, deduplicate};
use std::{convert::Infallible, mem, pin::pin, sync::Arc, time::Duration};
use tokio::time::sleep;

const SWEEP_PERIOD: Duration = Duration::from_secs(60);

/// It has the UID, so that dropping a deleted Pod's edges cannot hit those of a new Pod with that name.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Owner {
    pod: ObjectRef<Pod>,
    uid: Option<String>,
}

struct Context {
    secrets: Store<Secret>,
    refs: RefIndex<Owner, ObjectRef<Secret>>,
    report: Box<dyn Fn(String) + Send + Sync>,
}

async fn reconcile(pod: Arc<Pod>, context: Arc<Context>) -> Result<Action, Infallible> {
    let namespace: String = pod.namespace().unwrap_or_default();
    let owner = Owner { pod: ObjectRef::from_obj(&*pod), uid: pod.uid() };
    let (mut read, mut missing): (Vec<ObjectRef<Secret>>, Vec<&str>) = (Vec::new(), Vec::new());
    for wanted in pod.spec.iter().flat_map(|spec| spec.image_pull_secrets.iter().flatten()) {
        let secret: ObjectRef<Secret> = ObjectRef::new(&wanted.name).within(&namespace);
        // An edge that was added after the read would miss any change in between.
        context.refs.insert(owner.clone(), secret.clone());
        if context.secrets.get(&secret).is_none() {
            missing.push(&wanted.name);
        }
        read.push(secret);
    }
    // This drops the edges to the Secrets that the Pod no longer names.
    context.refs.replace(owner, read);
    (context.report)(format!("{namespace}/{} lacks {missing:?}", pod.name_any()));
    Ok(Action::await_change())
}

/// Holds each list back until its end, as a store shows none of it before that. A reconcile that was triggered sooner
/// would read the old state, and nothing would trigger it again.
fn whole_lists<K>(
    events: impl Stream<Item = watcher::Result<Event<K>>>,
) -> impl Stream<Item = watcher::Result<Event<K>>> {
    let mut list: Vec<watcher::Result<Event<K>>> = Vec::new();
    events.flat_map(move |event| {
        let mut shown: Vec<watcher::Result<Event<K>>> = Vec::new();
        match event {
            // The store also drops a list that has not ended.
            Ok(Event::Init) => list = vec![event],
            Ok(Event::InitApply(_)) => list.push(event),
            Ok(Event::InitDone) => {
                list.push(event);
                shown = mem::take(&mut list);
            }
            Ok(Event::Apply(_) | Event::Delete(_)) | Err(_) => shown.push(event),
        }
        stream::iter(shown)
    })
}

/// Keeps the store of Secrets current, and sends the readers of each one that changes to `triggers`.
async fn follow_secrets(
    api: Api<Secret>,
    store: Writer<Secret>,
    context: &Context,
    triggers: mpsc::UnboundedSender<ObjectRef<Pod>>,
) {
    let events = whole_lists(watcher(api, Config::default()).default_backoff().reflect(store));
    let mut news = pin!(deduplicate(events, &ResourceVersionMap::new(), Scope::new("", "Secret")));
    while let Some(sighting) = news.next().await {
        match sighting {
            Ok(sighting) => {
                let secret: ObjectRef<Secret> = ObjectRef::new(sighting.name()).within(sighting.namespace());
                for owner in context.refs.owners_of(&secret) {
                    triggers.unbounded_send(owner.pod).ok();
                }
            }
            Err(error) => eprintln!("{error}"),
        }
    }
}

/// kube's `Controller` tells nobody of a deletion, so this compares the index with its store. That also finds the edges
/// that a reconcile has added after its Pod had gone.
async fn sweep(pods: Store<Pod>, context: &Context) {
    loop {
        sleep(SWEEP_PERIOD).await;
        for owner in context.refs.snapshot().owners() {
            if pods.get(&owner.pod).is_none_or(|pod| pod.metadata.uid != owner.uid) {
                context.refs.remove_owner(owner);
            }
        }
    }
}

async fn run(
    pods: Api<Pod>,
    secrets: Api<Secret>,
    store: Writer<Secret>,
    context: Arc<Context>,
) -> Result<()> {
    let (to_controller, triggers) = mpsc::unbounded::<ObjectRef<Pod>>();
    let controller: Controller<Pod> = Controller::new(pods, Config::default()).reconcile_on(triggers);
    let pods: Store<Pod> = controller.store();
    let reconciles = async {
        // Before the first list, every Secret would look missing.
        context.secrets.wait_until_ready().await?;
        let results = controller.run(reconcile, |_, never, _| match *never {}, Arc::clone(&context));
        results.for_each(async |result| _ = result.inspect_err(|error| eprintln!("{error}"))).await;
        Ok(())
    };
    tokio::select! {
        outcome = reconciles => outcome,
        () = follow_secrets(secrets, store, &context, to_controller) => Ok(()),
        () = sweep(pods, &context) => Ok(()),
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let client: Client = Client::try_default().await?;
    let (secrets, store) = reflector::store::<Secret>();
    let context = Context { secrets, refs: RefIndex::new(), report: Box::new(|line| println!("{line}")) };
    run(Api::all(client.clone()), Api::all(client), store, Arc::new(context)).await
}

#[cfg(test)]
mod tests {
    use super::*;
    use kube_lockfree_testing::{Answer, Cluster, Request, Verb};
    use serde_json::{Value, json};
    use std::sync::mpsc::{Receiver, channel};

    struct Fixture {
        cluster: Cluster,
        context: Arc<Context>,
        reports: Receiver<String>,
    }

    impl Fixture {
        /// The program begins at the test's first `await`.
        fn new() -> Self {
            let cluster = Cluster::new();
            let ((reader, store), (report, reports)) = (reflector::store::<Secret>(), channel::<String>());
            let report: Box<dyn Fn(String) + Send + Sync> = Box::new(move |line| _ = report.send(line));
            let context: Arc<Context> = Arc::new(Context { secrets: reader, refs: RefIndex::new(), report });
            tokio::spawn(run(
                Api::all(cluster.client()),
                Api::all(cluster.client()),
                store,
                Arc::clone(&context),
            ));
            Self { cluster, context, reports }
        }

        fn put_pod(&self, name: &str, secret: &str) {
            let spec: Value = json!({ "containers": [], "imagePullSecrets": [{ "name": secret }] });
            let metadata: Value = json!({ "namespace": "ns", "name": name });
            self.cluster
                .apply(&json!({ "apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec }))
                .unwrap();
        }

        fn put_secret(&self, name: &str) {
            let metadata: Value = json!({ "namespace": "ns", "name": name });
            self.cluster
                .apply(&json!({ "apiVersion": "v1", "kind": "Secret", "metadata": metadata }))
                .unwrap();
        }

        /// The reports since the last call, sorted, once all is quiet and a sweep has passed.
        async fn reports(&self) -> Vec<String> {
            sleep(SWEEP_PERIOD * 2).await;
            let mut reports: Vec<String> = self.reports.try_iter().collect();
            reports.sort();
            reports
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_secret_triggers_only_the_pods_that_name_it_now() {
        let fixture = Fixture::new();
        fixture.put_pod("web", "a");
        fixture.put_pod("db", "b");
        assert_eq!(fixture.reports().await, [r#"ns/db lacks ["b"]"#, r#"ns/web lacks ["a"]"#]);

        fixture.put_secret("a");
        assert_eq!(fixture.reports().await, ["ns/web lacks []"]);

        fixture.put_pod("web", "b");
        assert_eq!(fixture.reports().await, [r#"ns/web lacks ["b"]"#]);
        fixture.cluster.delete::<Secret>("ns", "a").unwrap();
        assert_eq!(fixture.reports().await, [""; 0]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_relist_triggers_its_differences_once_the_store_has_them() {
        let fixture = Fixture::new();
        for name in ["added", "deleted", "kept"] {
            fixture.put_pod(name, name);
        }
        fixture.put_secret("deleted");
        fixture.put_secret("kept");
        // These make a second page, which comes a while after the one with the Secrets above.
        (0..500).for_each(|number| fixture.put_secret(&format!("other-{number}")));
        let lists_secrets = |request: &Request| request.verb() == Verb::List && request.is_for::<Secret>();
        let slowly: Answer = Answer::Serve.after(Duration::from_secs(5));
        fixture
            .cluster
            .answer(move |request| if lists_secrets(request) { slowly.clone() } else { Answer::Serve });
        assert_eq!(
            fixture.reports().await,
            [r#"ns/added lacks ["added"]"#, "ns/deleted lacks []", "ns/kept lacks []"]
        );

        fixture.cluster.lag::<Secret>();
        fixture.put_secret("added");
        fixture.cluster.delete::<Secret>("ns", "deleted").unwrap();
        fixture.cluster.compact();
        fixture.cluster.each_watch(|watch| {
            if watch.request().is_for::<Secret>() {
                watch.close();
            }
        });
        assert_eq!(fixture.reports().await, ["ns/added lacks []", r#"ns/deleted lacks ["deleted"]"#]);
        assert_eq!(fixture.cluster.requests().into_iter().filter(lists_secrets).count(), 4);
    }

    #[tokio::test(start_paused = true)]
    async fn edges_go_with_their_pod_and_a_new_pod_of_that_name_keeps_its_own() {
        let fixture = Fixture::new();
        fixture.put_pod("web", "a");
        fixture.put_pod("db", "a");
        fixture.reports().await;

        fixture.cluster.expire::<Pod>([("ns", "web"), ("ns", "db")]);
        fixture.put_pod("web", "a");
        fixture.reports().await;
        assert_eq!(fixture.context.refs.len(), 1);

        fixture.put_secret("a");
        assert_eq!(fixture.reports().await, ["ns/web lacks []"]);
    }
}
