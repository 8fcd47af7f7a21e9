use crate::{Cluster, PATIENCE};
use anyhow::Result;
use kube::{ResourceExt, runtime::watcher::Config};
use kube_lockfree::ErrorKind;
use std::time::Duration;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a control plane; run scripts/test"]
async fn a_cache_catches_up_with_every_kind_of_write() -> Result<()> {
    let cluster = Cluster::start("").await?;
    let cache = cluster.cache("one", Config::default().labels("cached")).await?;
    let held = || cache.get("one", "a").and_then(|map| map.resource_version());

    // Each value is written twice, and the second write changes nothing.
    for round in 0..40 {
        let written = cluster.put(&format!("one/a cached={}", round / 2)).await?;
        cache.wait_for_write(&written, PATIENCE).await?;
        assert_eq!(held(), written.resource_version());
        cache.wait_for_write(&written, Duration::ZERO).await?;
    }
    for outside in ["one/a left=1", "one/a left=2", "one/never-inside", "two/a cached=1"] {
        cache.wait_for_write(&cluster.put(outside).await?, PATIENCE).await?;
        assert!(cache.snapshot().is_empty(), "{outside}");
    }

    let written = cluster.put("one/a cached=1").await?;
    cluster.delete("one", "a").await?;
    cache.wait_for_delete(&written, PATIENCE).await?;
    cache.wait_for_write(&written, PATIENCE).await?;
    assert_eq!(held(), None);

    let mut unseen = written;
    unseen.metadata.resource_version = Some(u64::MAX.to_string());
    cluster.plane.run("stop-apiserver", &[]).await?;
    let outcome = cache.wait_for_write(&unseen, Duration::from_secs(2)).await;
    assert_eq!(outcome.unwrap_err().kind(), ErrorKind::TimedOut);
    Ok(())
}
