//! Dropping apply metadata before decoding.

use super::*;
use futures::{StreamExt, stream};
use kube::runtime::watcher::Event;

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// An object as `kubectl apply` leaves it, with one annotation of its own.
pub(super) fn applied(value: &str) -> Value {
    let mut object = good(value);
    object["metadata"] = json!({
        "annotations": { LAST_APPLIED: object.to_string(), "own": "kept" },
        "managedFields": [{ "manager": "kubectl", "fieldsV1": { "f:data": {} } }],
    });
    object
}

#[tokio::test(start_paused = true)]
async fn lists_events_and_streams_lose_their_apply_metadata_before_any_transform() {
    let server = Cluster::new();
    server.put("ns/listed", applied("a"));
    let mut streamed: ConfigMap = serde_json::from_value(applied("a")).unwrap();
    (streamed.metadata.namespace, streamed.metadata.name) = (Some("ns".into()), Some("streamed".into()));
    let events = stream::iter([Event::Init, Event::InitApply(streamed), Event::InitDone].map(Ok));
    let cache = everywhere(&server)
        .stream(events.chain(stream::pending()))
        .transform(|map| assert_eq!(map.metadata.managed_fields, None))
        .strip_apply_metadata()
        .build();
    pass(2).await;
    server.put("ns/watched", applied("a"));
    pass(1).await;
    for name in ["listed", "streamed", "watched"] {
        assert_eq!(json!(cache.get("ns", name).unwrap().annotations()), json!({ "own": "kept" }), "{name}");
        assert_eq!(value(&cache, name).unwrap(), "a");
    }
}

#[tokio::test(start_paused = true)]
async fn stripped_fields_are_never_decoded() {
    let (server, mut object) = (Cluster::new(), good("a"));
    object["metadata"] = json!({ "managedFields": 7, "annotations": { LAST_APPLIED: 7 } });
    server.put("ns/a", object);
    let (whole, stripped) = (everywhere(&server).build(), everywhere(&server).strip_apply_metadata().build());
    pass(1).await;
    assert_eq!(error_kinds(&whole.health()), [ErrorKind::Undecodable]);
    assert_eq!(stripped.get("ns", "a").unwrap().metadata.annotations, None);
}
