//! Bad days.

use crate::*;
use kube_lockfree_testing::Verb;

#[tokio::test]
async fn a_lagging_watch_is_at_rest_and_catches_up_when_it_is_mended() -> Result<()> {
    let cluster = copying().await?;
    cluster.lag::<Secret>();
    cluster.apply_yaml(&secret("new"))?;
    cluster.disconnect();
    cluster.settle().await?;
    assert_eq!(copied(&cluster), "none");
    cluster.mend();
    cluster.settle().await?;
    assert_eq!(copied(&cluster), "new");
    Ok(())
}

#[tokio::test]
async fn an_object_that_waits_for_a_lagging_watch_to_bring_its_write_is_at_rest() -> Result<()> {
    let cluster = copying().await?;
    cluster.lag::<ConfigMap>();
    for value in ["first", "second"] {
        cluster.apply_yaml(&secret(value))?;
        cluster.settle().await?;
        assert_eq!(copied(&cluster), "first");
    }
    cluster.mend();
    cluster.settle().await?;
    assert_eq!(copied(&cluster), "second");
    Ok(())
}

#[tokio::test]
async fn so_is_a_reconcile_that_reads_what_it_has_just_written() -> Result<()> {
    let cluster = Cluster::from_yaml(WEB)?;
    cluster.lag::<ConfigMap>();
    start_with(
        &cluster,
        |builder| builder.skip_own_writes(),
        async |map, reads, caches| {
            set(&caches, &map, "written").await?;
            reads.get(&caches.get::<ConfigMap>(), "default", "web").await?;
            Ok(Action::await_change())
        },
    );
    cluster.settle().await?;
    assert_eq!(cluster.take_reconciles(), NOTHING);
    cluster.mend();
    cluster.settle().await?;
    assert_eq!(cluster.take_reconciles(), ["ConfigMap default/web: start"]);
    Ok(())
}

#[tokio::test]
async fn a_write_that_fails_is_retried_and_one_whose_answer_is_lost_is_not() -> Result<()> {
    let (cluster, patch) = (copying().await?, "patch configmaps default/web");
    let slow = Answer::Serve.after(Duration::from_secs(90));
    let cases = [
        (Answer::Status(500), " (500)", 2),
        (Answer::Status(503), " (503)", 2),
        (Answer::Unreachable, " (no answer)", 2),
        (Answer::Lost, " (no answer)", 1),
        (slow, "", 1),
    ];
    for (value, (answer, ending, count)) in cases.into_iter().enumerate() {
        cluster.answer_once(Request::is_write, answer);
        cluster.apply_yaml(&secret(&value.to_string()))?;
        cluster.settle().await?;
        assert_eq!(cluster.take_writes(), [&*format!("{patch}{ending}"), patch][..count]);
        assert_eq!(copied(&cluster), value.to_string());
    }
    Ok(())
}

#[tokio::test]
async fn a_refusal_keeps_the_operator_from_rest_until_it_is_mended() -> Result<()> {
    let cluster = copying().await?;
    cluster.refuse::<Secret>();
    cluster.apply_yaml(&secret("new"))?;
    let text = cluster.settle().await.unwrap_err().to_string();
    assert!(text.contains("a watch fails: Secret") && text.contains("403"), "{text}");
    assert_eq!(cluster.take_writes(), NOTHING);
    cluster.mend();
    cluster.settle().await?;
    assert_eq!(copied(&cluster), "new");
    Ok(())
}

#[tokio::test]
async fn a_disconnect_with_compaction_is_waited_out_through_its_relist() -> Result<()> {
    let cluster = copying().await?;
    let lists = || {
        cluster
            .requests()
            .iter()
            .filter(|it| it.verb() == Verb::List && it.is_for::<Secret>() && it.accept().is_empty())
            .count()
    };
    cluster.disconnect();
    cluster.apply_yaml(&secret("new"))?;
    cluster.compact();
    cluster.settle().await?;
    assert_eq!((copied(&cluster), lists()), ("new".into(), 2));
    Ok(())
}

#[tokio::test]
async fn a_server_that_is_away_at_the_start_and_a_fetch_that_fails_are_waited_for() -> Result<()> {
    let cluster = Cluster::from_yaml(&format!("{WEB}\n---\n{}", secret("")))?;
    cluster.answer_once(|_| true, Answer::Unreachable);
    cluster.answer_once(|it| it.verb() == Verb::Get, Answer::Status(500));
    start_with(
        &cluster,
        |builder| builder.skip_own_writes(),
        async |map, reads, caches| {
            let is_read = reads.get(&caches.on_demand::<Secret>(), "default", "tls").await.is_ok();
            set(&caches, &map, &is_read.to_string()).await.and(Ok(Action::await_change()))
        },
    );
    cluster.settle().await?;
    assert_eq!((copied(&cluster), cluster.take_writes().len()), ("true".into(), 2));
    Ok(())
}
