//! When `settle` returns, when it fails, and what has happened by then.

use crate::*;
use kube::runtime::{Controller, controller, watcher::Config};
use kube_lockfree::{Cache, Derived, Election, KeyRef};
use std::{
    io,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};
use tokio::time::{Instant, sleep};

async fn follows_each_change() -> Result<()> {
    let cluster = copying().await?;
    let secrets: Cache<Secret> = Cache::watch(Api::all(cluster.client()), Config::default());
    let first = Derived::map("first", &secrets, |_, _, it| Ok(it.resource_version()));
    let last = (0..5).fold(first, |view, _| Derived::map("copy", &view, |_, _, it| Ok(Some(it.clone()))));
    for round in 0..100 {
        cluster.apply_yaml(&secret(&round.to_string()))?;
        cluster.settle().await?;
        assert_eq!(copied(&cluster), round.to_string());
        assert_eq!(cluster.take_writes(), ["patch configmaps default/web"]);
        let version = cluster.get::<Secret>("default", "tls").unwrap().resource_version();
        assert_eq!(last.get(&KeyRef::new("default", "tls")).as_deref(), version.as_ref());
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn it_waits_for_caches_views_and_controllers_on_a_paused_clock() -> Result<()> {
    let began = Instant::now();
    follows_each_change().await?;
    assert!(began.elapsed() < Duration::from_secs(1), "{:?}", began.elapsed());
    Ok(())
}

#[tokio::test]
async fn it_does_so_on_a_running_clock_and_leaves_that_running() -> Result<()> {
    follows_each_change().await?;
    let began = Instant::now();
    std::thread::sleep(Duration::from_millis(1));
    assert!(began.elapsed() > Duration::ZERO);
    Ok(())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn it_does_so_on_worker_threads_and_from_one_of_them() -> Result<()> {
    follows_each_change().await?;
    tokio::spawn(follows_each_change()).await?
}

#[tokio::test(start_paused = true)]
async fn the_writes_and_the_reconciles_are_taken_once() -> Result<()> {
    let cluster = copying().await?;
    cluster.apply_yaml(&secret("new"))?;
    cluster.settle().await?;
    let expected = [
        "ConfigMap default/web: Secret default/tls added",
        "ConfigMap default/web: ConfigMap default/web written",
    ];
    assert_eq!(cluster.take_reconciles(), expected);
    assert_eq!(cluster.take_writes(), ["patch configmaps default/web"]);

    start_with(&cluster, |builder| builder.name("again"), copy);
    cluster.settle().await?;
    assert_eq!(cluster.take_reconciles(), ["again default/web: start"]);
    assert_eq!(cluster.take_writes(), NOTHING);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn it_waits_for_a_debounce_and_a_slow_reconcile_and_not_for_a_requeue() -> Result<()> {
    let cluster = Cluster::from_yaml(WEB)?;
    let slowly = async |map, reads, caches| {
        sleep(Duration::from_secs(40)).await;
        copy(map, reads, caches).await.and(Ok(Action::requeue(Duration::from_secs(100))))
    };
    start_with(&cluster, |builder| builder.debounce(Duration::from_secs(5)).skip_own_writes(), slowly);
    cluster.settle().await?;
    let began = Instant::now();
    cluster.apply_yaml(&secret("new"))?;
    cluster.settle().await?;
    assert_eq!(
        (copied(&cluster), began.elapsed().as_secs(), cluster.take_reconciles().len()),
        ("new".into(), 45, 2)
    );
    Ok(())
}

#[tokio::test]
async fn a_running_clock_is_not_moved_on_under_a_reconcile_that_waits_for_another_thread() -> Result<()> {
    let cluster = Cluster::from_yaml(WEB)?;
    let patiently = async |map, reads, caches| {
        let (answer, answered) = tokio::sync::oneshot::channel();
        std::thread::spawn(|| {
            std::thread::sleep(Duration::from_millis(100));
            answer.send(())
        });
        tokio::time::timeout(Duration::from_secs(30), answered).await??;
        copy(map, reads, caches).await
    };
    start_with(&cluster, |builder| builder, patiently);
    cluster.settle().await?;
    assert!(cluster.take_reconciles().iter().all(|reconcile| reconcile.error.is_none()));
    assert_eq!(copied(&cluster), "none");
    Ok(())
}

async fn unrest(cluster: &Cluster) -> String {
    match cluster.settle().await {
        Err(error @ Error::NotAtRest(_)) => error.to_string(),
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn a_reconcile_that_keeps_failing_is_named_with_its_error() -> Result<()> {
    let cluster = Cluster::from_yaml(WEB)?;
    start_with(
        &cluster,
        |builder| builder,
        async |_, _, _| Err(anyhow::anyhow!("down").context("no database")),
    );
    let text = unrest(&cluster).await;
    assert!(text.contains("the last of them: ConfigMap default/web: retry (no database: down)"), "{text}");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_reconcile_that_triggers_itself_or_hangs_is_named() -> Result<()> {
    let (cluster, count) = (Cluster::from_yaml(WEB)?, AtomicUsize::new(0));
    start_with(
        &cluster,
        |builder| builder,
        move |map, _, caches| {
            let stamp = count.fetch_add(1, Relaxed).to_string();
            async move { set(&caches, &map, &stamp).await.and(Ok(Action::await_change())) }
        },
    );
    let text = unrest(&cluster).await;
    assert!(text.contains("ConfigMap default/web: ConfigMap default/web written"), "{text}");

    let cluster = Cluster::from_yaml(WEB)?;
    start_with(&cluster, |builder| builder, |_, _, _| std::future::pending());
    assert_eq!(
        unrest(&cluster).await,
        "the operator does not come to rest:\n- ConfigMap default/web is being reconciled"
    );
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn loops_that_never_let_the_clock_move_are_found_by_counting() -> Result<()> {
    let cluster = copying().await?;
    let rival = async |map: Arc<ConfigMap>, _, caches: Arc<Caches>| {
        set(&caches, &map, "mine").await.and(Ok(Action::await_change()))
    };
    start_with(&cluster, |builder| builder.name("rival"), rival);
    let text = unrest(&cluster).await;
    assert!(
        text.contains("default/web: ")
            && text.contains("writes of one object, the last of them: patch configmaps default/web"),
        "{text}"
    );

    let cluster = Cluster::from_yaml(WEB)?;
    start_with(&cluster, |builder| builder, async |_, _, _| Ok(Action::requeue(Duration::ZERO)));
    assert!(unrest(&cluster).await.contains("ConfigMap default/web: requeue"));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn kubes_own_controller_comes_to_rest_too() -> Result<()> {
    let cluster = Cluster::from_yaml(WEB)?;
    let reconcile = async |map: Arc<ConfigMap>, caches: Arc<Caches>| {
        set(&caches, &map, "stock")
            .await
            .map_err(io::Error::other)
            .and(Ok(controller::Action::await_change()))
    };
    let controller = Controller::new(Api::all(cluster.client()), Config::default());
    let results = controller.run(
        reconcile,
        |_, _, _| controller::Action::await_change(),
        Arc::new(Caches::new(cluster.client())),
    );
    tokio::spawn(futures::StreamExt::count(results));
    cluster.settle().await?;
    assert_eq!(copied(&cluster), "stock");
    Ok(())
}

#[tokio::test]
async fn it_waits_for_an_election_and_rests_beside_a_standby() -> Result<()> {
    let cluster = Cluster::from_yaml(WEB)?;
    let replicas = ["one", "two"].map(|name| {
        let caches = Caches::new(cluster.client());
        let election = Election::start(Api::default_namespaced(cluster.client()), "lease", name);
        let builder = caches.get::<ConfigMap>().controller().leader_election(&election);
        (election, tokio::spawn(builder.run(copy, Arc::new(caches))))
    });
    cluster.settle().await?;
    assert_eq!(copied(&cluster), "none");
    let (leader, _standby): (Vec<_>, Vec<_>) =
        replicas.into_iter().partition(|(election, _)| election.is_leader());
    leader.into_iter().for_each(|(_, controller)| controller.abort());
    cluster.apply_yaml(&secret("new"))?;
    cluster.settle().await?;
    assert_eq!(copied(&cluster), "new");
    Ok(())
}
