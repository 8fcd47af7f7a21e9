//! Depending on a part of an object.

use crate::{support::Running, *};
use futures::FutureExt;
use kube::core::Selector;
use kube_lockfree::{ChangeFilter, Query};

#[tokio::test(start_paused = true)]
async fn a_part_triggers_only_when_it_differs_or_its_object_comes_or_goes() {
    let owners = Fed::new(["get@1", "list@1", "whole@1"].map(object)).await;
    let pods = Fed::new([object("ns/p@1 app=web ip=1")]).await;
    let mut tracker = Tracker::start(owners.controller().keep_graph()).await;
    let web = Query::all().matching(Selector::from_iter([("app", "web")]));
    let mut triggered_by = async |edits: &[&str]| {
        let [get, list, whole] =
            [tracker.reads("get").await, tracker.reads("list").await, tracker.reads("whole").await];
        let ip = get.get(&pods.part(|pod| label(pod, "ip")), "ns", "p").await.unwrap();
        assert_eq!(ip, whole.get(&*pods, "ns", "p").await.unwrap().map(|pod| label(&pod, "ip")));
        let ips = list.list(&pods.part(|pod| label(pod, "ip")), &web).await.unwrap();
        assert_eq!(ips, Vec::from_iter(pods.list(&web).iter().map(|pod| label(pod, "ip"))));
        assert_eq!(tracker.take_triggered().await, NOBODY);
        assert_eq!(tracker.handle.graph().unwrap().readers().len(), 3);
        for edit in edits {
            match *edit {
                "delete" => pods.delete("ns", "p").await,
                edit => pods.apply(object(&format!("ns/p@1 {edit}"))).await,
            }
        }
        tracker.take_triggered().await.join(" ")
    };
    assert_eq!(triggered_by(&["app=web ip=1 noise=1"; 30]).await, "whole");
    assert_eq!(triggered_by(&["app=web ip=2"]).await, "get list whole");
    assert_eq!(triggered_by(&["app=web ip=3", "app=web ip=2"]).await, "get list whole");
    assert_eq!(triggered_by(&["app=db ip=2"]).await, "list whole");
    assert_eq!(triggered_by(&["app=db ip=3"]).await, "get whole");
    assert_eq!(triggered_by(&["delete"]).await, "get whole");
    assert_eq!(triggered_by(&["app=web"]).await, "get list whole");
}

#[tokio::test(start_paused = true)]
async fn two_parts_of_one_object_are_tracked_apart() {
    let owners = Fed::new(["a@1", "b@1"].map(object)).await;
    let inputs = Fed::new([object("ns/in@1 a=1 b=1")]).await;
    let mut tracker = Tracker::start(owners.controller()).await;
    let [a, b] = [tracker.reads("a").await, tracker.reads("b").await];
    a.get(&inputs.part(|it| label(it, "a")), "ns", "in").await.unwrap();
    b.get(&inputs.part(|it| label(it, "b")), "ns", "in").await.unwrap();
    inputs.apply(object("ns/in@1 a=1 b=2")).await;
    assert_eq!(tracker.take_triggered().await, ["b"]);
    inputs.apply(object("ns/in@1 a=2 b=2")).await;
    assert_eq!(tracker.take_triggered().await, ["a"]);
}

#[tokio::test(start_paused = true)]
async fn a_reconciler_that_lists_its_own_kind_and_writes_a_timestamp_comes_to_rest() {
    const ENOUGH: usize = 50;
    for (reads_a_part, expected) in [(false, ENOUGH..usize::MAX), (true, 2..3)] {
        let cache = Fed::new(["a@1 generation=1", "b@1 generation=1"].map(object)).await;
        let (cache, runs) = (Arc::new(cache), Runs::default());
        let (peers, counted) = (Arc::clone(&cache), runs.clone());
        let _running =
            Running::start(cache.filtered(ChangeFilter::generation()).controller(), move |owner, reads| {
                let (peers, now) = (Arc::clone(&peers), counted.0.fetch_add(1, Relaxed));
                let reconcile = async move {
                    if reads_a_part {
                        reads.list(&peers.part(|peer| peer.metadata.generation), &Query::all()).await?;
                    } else {
                        reads.list(&**peers, &Query::all()).await?;
                    }
                    if now < ENOUGH {
                        peers.apply(object(&format!("{}@1 generation=1 at={now}", owner.name_any()))).await;
                    }
                    Ok(())
                };
                reconcile.boxed()
            });
        tokio::time::sleep(Duration::from_secs(5)).await;
        let runs = runs.take();
        assert!(expected.contains(&runs), "{runs} reconciles");
    }
}
