//! The kit for users' unit tests.

use crate::{support::names, *};
use k8s_openapi::api::core::v1::{Node, Pod, Secret};
use kube::core::{ApiResource, DynamicObject, PartialObjectMeta};
use kube_lockfree::{
    ChangeFilter, Error, ErrorKind, Health, Query,
    testing::{self, TestCache, TestTracker, from_yaml},
};
use serde_json::json;
use tokio::time::Instant;

const MANIFEST: &str = "
# A comment, and an empty document.
---
apiVersion: v1
kind: Secret
metadata: { name: tls }
stringData: { key: hunter2 }
---
apiVersion: example.com/v1
kind: Secret
metadata: { name: of-another-group }
---
apiVersion: v1
kind: Node
metadata: { name: worker }
---
";

#[tokio::test(start_paused = true)]
async fn objects_are_admitted_as_by_a_server_and_no_time_passes() -> Result<(), Error> {
    let began = Instant::now();
    let secrets: TestCache<Secret> = TestCache::new(from_yaml(MANIFEST)?).await?;
    let nodes: TestCache<Node> = TestCache::new(from_yaml(MANIFEST)?).await?;
    assert_eq!(secrets.health(), Health::Healthy);
    assert_eq!(names(secrets.snapshot()), ["tls"]);
    assert_eq!(nodes.get("", "worker").unwrap().namespace(), None);
    let first = secrets.get("default", "tls").unwrap();
    assert_eq!(first.data.as_ref().unwrap()["key"].0, b"hunter2");

    let second = secrets.apply(from_yaml(MANIFEST)?.remove(0)).await?;
    assert_eq!(second.uid(), first.uid());
    assert_ne!(second.resource_version(), first.resource_version());
    assert_eq!(secrets.delete("default", "tls").await?, Some(second));
    assert_eq!(secrets.delete("default", "tls").await?, None);
    assert_ne!(secrets.apply(from_yaml(MANIFEST)?.remove(0)).await?.uid(), first.uid());
    assert_eq!(began.elapsed(), Duration::ZERO);
    Ok(())
}

#[test]
fn a_manifest_is_read_as_kubectl_reads_it() -> Result<(), Error> {
    let from_windows = format!("\u{feff}{}", MANIFEST.replace('\n', "\r\n"));
    assert_eq!(from_yaml::<Secret>(&from_windows)?, from_yaml(MANIFEST)?);
    let list = "
apiVersion: v1
kind: List
items:
  - { apiVersion: v1, kind: Node, metadata: { name: worker } }
  - apiVersion: v1
    kind: Pod
    metadata: { name: web, creationTimestamp: null, labels: { version: '010' } }
    spec: { containers: [], hostNetwork: yes, volumes: [{ name: tls, secret: { defaultMode: 0644 } }] }
";
    let [pod] = &from_yaml::<Pod>(list)?[..] else { panic!("not one Pod") };
    assert_eq!(pod.labels()["version"], "010");
    let volumes = json!([{ "name": "tls", "secret": { "defaultMode": 420 } }]);
    assert_eq!(json!(pod.spec), json!({ "containers": [], "hostNetwork": true, "volumes": volumes }));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn each_write_is_visible_and_has_triggered_when_it_returns() -> Result<(), Error> {
    let (owners, inputs) = (TestCache::new([object("ns/a@1")]).await?, TestCache::new([]).await?);
    let (on_demand, mut tracker) = (inputs.on_demand(), TestTracker::new(owners.controller()).await?);
    let mut expected = None;
    for round in 0..300 {
        let reads = tracker.reads(&object("ns/a@1"));
        assert_eq!(inputs.get("ns", "input"), expected);
        assert_eq!(reads.get(&on_demand, "ns", "input").await?, expected);
        expected = match round % 3 {
            2 => inputs.delete("ns", "input").await?.and(None),
            _ => Some(inputs.apply(object("ns/input@1")).await?),
        };
        assert_eq!(tracker.take_triggered()?, ["ns/a"]);
    }
    Ok(())
}

#[tokio::test]
async fn the_tracker_minds_filters_and_names_more_owners_than_fit_in_a_slice() -> Result<(), Error> {
    let owners = TestCache::new((0..1000).map(|at| object(&format!("ns/{at}@1 generation=1")))).await?;
    let inputs = TestCache::new([]).await?;
    let mut tracker = TestTracker::new(owners.filtered(ChangeFilter::generation()).controller()).await?;
    owners.apply(object("ns/1@1 generation=1")).await?;
    owners.apply(object("ns/2@1 generation=2")).await?;
    assert_eq!(tracker.take_triggered()?, ["ns/2"]);
    for owner in owners.snapshot() {
        tracker.reads(&owner).list(&inputs, &Query::all()).await?;
    }
    inputs.apply(object("ns/input@1")).await?;
    assert_eq!(tracker.take_triggered()?.len(), 1000);
    Ok(())
}

#[tokio::test]
async fn a_set_has_what_was_added_in_each_form_and_is_otherwise_empty() -> Result<(), Error> {
    let (caches, resource) = (testing::caches(), ApiResource::erase::<Node>(&()));
    let transformed = Cache::builder().transform(|secret: &mut Secret| secret.data = None);
    let secrets = TestCache::with(transformed, from_yaml(MANIFEST)?).await?;
    secrets.add_to(&caches)?;
    assert_eq!(secrets.add_to(&caches).unwrap_err().kind(), ErrorKind::AlreadyInSet);
    drop(secrets);
    let nodes =
        TestCache::with(Cache::builder_with(resource.clone()), [DynamicObject::new("a", &resource)]).await?;
    nodes.add_to(&caches)?;

    assert_eq!(caches.get::<Secret>().get("default", "tls").unwrap().data, None);
    assert_eq!(names(caches.get::<PartialObjectMeta<Secret>>().snapshot()), ["tls"]);
    assert_eq!(caches.on_demand::<Secret>().stats().objects, 1);
    assert_eq!(names(caches.get_with::<DynamicObject>(&resource).snapshot()), ["a"]);
    assert!(caches.get::<ConfigMap>().snapshot().is_empty());
    caches.ready().await?;
    assert_eq!(caches.health(), Health::Healthy);
    let refusal = caches.client().apiserver_version().await.unwrap_err();
    assert!(refusal.to_string().contains("a unit test has no API server"), "{refusal}");
    Ok(())
}

#[tokio::test]
async fn bad_input_gets_an_error_that_does_not_quote_it() -> Result<(), Error> {
    let manifests = [
        ("data: [hunter2\nkind: {", "it is not valid YAML at line"),
        ("hunter2", "document 1: it has no kind"),
        ("kind: Secret", "document 1: it has no apiVersion"),
        (
            "{ apiVersion: v1, kind: Secret, immutable: hunter2 }",
            "document 1: invalid type, expected a boolean",
        ),
    ];
    for (manifest, start) in manifests {
        let error = from_yaml::<Secret>(manifest).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Undecodable);
        assert!(error.to_string().starts_with(&format!("manifest: {start}")), "{error}");
        assert!(!format!("{error:?}").contains("hunter2"), "{error}");
    }
    assert_eq!(TestCache::new([Secret::default()]).await.unwrap_err().kind(), ErrorKind::Unnamed);
    let panicking = Cache::builder().transform(|_: &mut ConfigMap| panic!("on purpose"));
    assert_eq!(TestCache::with(panicking, [object("ns/a@1")]).await.unwrap_err().kind(), ErrorKind::Panicked);
    Ok(())
}
