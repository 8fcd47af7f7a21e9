use crate::{Script, object};
use k8s_openapi::{api::core::v1::ConfigMap, apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use kube::runtime::watcher::Event;
use kube_lockfree::{Cache, ErrorKind};
use std::time::Duration;

const PATIENCE: Duration = Duration::from_secs(5);

async fn has_caught_up(cache: &Cache<ConfigMap>, written: &str) -> bool {
    let outcome = cache.wait_for_write(&object(written), PATIENCE).await;
    outcome.inspect_err(|error| assert_eq!(error.kind(), ErrorKind::TimedOut)).is_ok()
}

#[tokio::test(start_paused = true)]
async fn the_wait_ends_only_at_the_written_version_or_later_and_stores_nothing() {
    let (script, cache) = Script::listed(&["ns/a@10"]).await;
    assert!(has_caught_up(&cache, "ns/a@10").await && !has_caught_up(&cache, "ns/a@11").await);
    assert_eq!(*cache.get("ns", "a").unwrap(), object("ns/a@10"));
    assert!(tokio::join!(has_caught_up(&cache, "ns/a@11"), script.apply("ns/a@11")).0);
    assert!(tokio::join!(has_caught_up(&cache, "ns/a@12"), script.apply("ns/a@13")).0);
}

#[tokio::test(start_paused = true)]
async fn a_write_that_was_deleted_since_ends_the_wait_and_stays_deleted() {
    let (script, cache) = Script::listed(&["ns/a@10"]).await;
    script.delete("ns/a@12").await;
    assert!(has_caught_up(&cache, "ns/a@11").await && cache.get("ns", "a").is_none());
}

#[tokio::test(start_paused = true)]
async fn every_watch_that_holds_the_object_must_catch_up() {
    let (slow, events) = Script::new();
    let (fast, cache) = Script::feeding(Cache::builder().stream(events));
    tokio::join!(slow.list(&["ns/a@10"]), fast.list(&["ns/a@11", "ns/b@12"]));
    assert!(!has_caught_up(&cache, "ns/a@11").await && has_caught_up(&cache, "ns/b@12").await);
}

#[tokio::test(start_paused = true)]
async fn a_version_that_cannot_be_ordered_is_awaited_by_equality() {
    let (_script, cache) = Script::listed(&["ns/a@token"]).await;
    assert!(has_caught_up(&cache, "ns/a@token").await && !has_caught_up(&cache, "ns/a@other").await);
}

#[tokio::test(start_paused = true)]
async fn a_delete_is_caught_up_with_once_the_object_is_gone_replaced_or_terminating() {
    let mut terminating = object("ns/a@11");
    terminating.metadata.deletion_timestamp = Some(Time(Timestamp::UNIX_EPOCH));
    for event in
        [Event::Delete(object("ns/a@11")), Event::Apply(object("ns/a@12 uid=B")), Event::Apply(terminating)]
    {
        let (script, cache) = Script::listed(&[]).await;
        let deleted = object("ns/a@10");
        assert!(
            cache.wait_for_delete(&deleted, PATIENCE).await.is_err(),
            "the cache has yet to see it at all"
        );
        script.apply("ns/a@10").await;
        assert!(cache.wait_for_delete(&deleted, PATIENCE).await.is_err());
        tokio::join!(cache.wait_for_delete(&deleted, PATIENCE), script.send([event])).0.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_wait_fails_with_the_reason() {
    let (script, cache) = Script::listed(&[]).await;
    assert_eq!(
        cache.wait_for_write(&ConfigMap::default(), PATIENCE).await.unwrap_err().kind(),
        ErrorKind::Unnamed
    );
    let written = object("ns/a@1");
    let (outcome, ()) = tokio::join!(cache.wait_for_write(&written, PATIENCE), async { drop(script) });
    assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Stopped);
}
