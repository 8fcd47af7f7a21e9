use crate::{Script, object, support::drain};
use futures::{StreamExt, channel::mpsc};
use k8s_openapi::api::core::v1::Secret;
use kube::{
    core::{ObjectMeta, PartialObjectMetaExt, TypeMeta},
    runtime::watcher::{self, Event},
};
use kube_lockfree::{ResourceVersionMap, Scope, deduplicate, restore_kind};

#[tokio::test(start_paused = true)]
async fn only_news_passes_and_a_completed_relist_reports_what_vanished() {
    let (versions, (script, events)) = (ResourceVersionMap::new(), Script::new());
    let mut news = deduplicate(events, &versions, Scope::new("", "ConfigMap"));
    script.list(&["ns/same@1", "ns/lower@1200", "ns/gone@3", "ns/reborn@4"]).await;
    assert_eq!(drain(&mut news).len(), 4);

    script.send([Event::Init]).await;
    script.fail(410).await;
    script.send([Event::InitDone]).await;
    assert_eq!(drain(&mut news), ["Expired"]);

    script.list(&["ns/same@1", "ns/lower@1001", "ns/reborn@5 uid=B", "ns/@6"]).await;
    assert_eq!(
        drain(&mut news),
        ["Changed(ns/lower)", "Recreated(ns/reborn)", "Unnamed", "Vanished(ns/gone)"]
    );

    script.send([Event::Apply, Event::Delete].map(|event| event(object("ns/same@1")))).await;
    assert_eq!((drain(&mut news), versions.len()), (vec!["Deleted(ns/same)".into()], 2));
    drop(script);
    assert!(news.next().await.is_none());
}

/// controller-runtime#1790
#[tokio::test]
async fn the_wrapper_that_restores_the_kind_forwards_errors_the_end_and_its_drop() {
    let (input, events) = mpsc::unbounded();
    let mut restored = restore_kind(events, &());
    let partial =
        ObjectMeta { name: Some("a".into()), ..ObjectMeta::default() }.into_response_partial::<Secret>();
    input.unbounded_send(Ok(Event::Apply(partial))).unwrap();
    input.unbounded_send(Err(watcher::Error::NoResourceVersion)).unwrap();
    drop(input);

    let Some(Ok(Event::Apply(secret))) = restored.next().await else { panic!("no object") };
    assert_eq!(
        (secret.types, secret.metadata.name),
        (Some(TypeMeta::resource::<Secret>()), Some("a".into()))
    );
    assert!(matches!(restored.next().await, Some(Err(watcher::Error::NoResourceVersion))));
    assert!(restored.next().await.is_none());

    let (script, events) = Script::new();
    drop(restore_kind(events, &()));
    assert!(script.0.is_closed());
}
