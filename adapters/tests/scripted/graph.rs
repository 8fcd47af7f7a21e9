//! Who reads what.

use crate::{support::Running, *};
use futures::FutureExt;
use kube::core::Expression;
use kube_lockfree::{DependencyGraph, Error, Query};
use serde_json::json;
use std::collections::BTreeSet;

async fn cache(name: &str, objects: &[&str]) -> Fed {
    Fed::named(name, objects.iter().map(|text| object(text))).await
}

/// The graph once the reconciles have ended.
async fn graph_of(tracker: &mut Tracker<ConfigMap>) -> DependencyGraph {
    assert_eq!(tracker.take_triggered().await, NOBODY);
    tracker.handle.graph().unwrap()
}

fn tier(name: &str) -> Query<ConfigMap> {
    Query::all().matching(Expression::Equal("tier".into(), name.into()))
}

fn lines(graph: &DependencyGraph) -> Vec<String> {
    graph.inputs.iter().map(|input| format!("{input}: {}", input.readers.join(" "))).collect()
}

#[tokio::test(start_paused = true)]
async fn it_answers_who_reads_what_and_follows_the_reads() -> Result<(), Error> {
    let owners = cache("owners", &["ns/a@1", "ns/b@1"]).await;
    let inputs = cache("inputs", &["ns/x@1 tier=web", "ns/y@1 tier=web", "ns/z@1"]).await;
    let mut tracker = Tracker::start(owners.controller().keep_graph()).await;
    let [a, b] = [tracker.reads("ns/a").await, tracker.reads("ns/b").await];
    a.get(&*inputs, "ns", "y").await?;
    a.get(&*inputs, "ns", "missing").await?;
    b.get(&*inputs, "ns", "y").await?;
    b.list(&*inputs, &tier("web").in_namespace("ns")).await?;

    let graph = graph_of(&mut tracker).await;
    assert_eq!(lines(&graph.read_by("ns", "a")), ["inputs ns/missing: ns/a", "inputs ns/y: ns/a"]);
    assert_eq!(graph.reading(&*inputs, "ns", "y").readers(), ["ns/a", "ns/b"]);
    assert_eq!(graph.reading("inputs", "ns", "z").readers(), NOBODY);
    assert_eq!(graph.reading("owners", "ns", "y").readers(), NOBODY);
    assert_eq!(lines(&graph.most_read(2)), ["inputs ns/y: ns/a ns/b", "inputs ns/missing: ns/a"]);
    let list = json!({ "cache": "inputs", "query": "tier=web, in ns", "objects": ["ns/x", "ns/y"], "readers": ["ns/b"] });
    assert_eq!(
        json!(graph.reading("inputs", "ns", "x")),
        json!({ "controller": "owners", "inputs": [list], "views": [] })
    );

    owners.apply(object("ns/a@2")).await;
    owners.delete("ns", "b").await;
    tracker.take_triggered().await;
    tracker.reads("ns/a").await.get(&*inputs, "ns", "z").await?;
    assert_eq!(lines(&graph_of(&mut tracker).await), ["inputs ns/z: ns/a"]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn it_is_kept_on_request_by_each_controller_and_names_a_cluster_scoped_object_once() {
    // The earlier read, from when the object was absent, must not show after a failure either.
    for fails in [false, true] {
        let (script, cache) = Script::listed(&["a@1"]).await;
        assert_eq!(cache.controller().handle().graph(), None);
        let (builder, inputs) = (cache.controller().keep_graph(), cache.clone());
        let handle = builder.handle();
        let controller = Running::start(builder, move |_, reads| {
            let inputs = inputs.clone();
            let reconcile = async move {
                reads.get(&inputs, "ns", "b").await?;
                anyhow::ensure!(!fails, "on purpose");
                Ok(())
            };
            reconcile.boxed()
        });
        settle().await;
        script.apply("b@2").await;
        let graph = handle.graph().unwrap().read_by("", "a").reading(&cache, "ns", "b");
        assert_eq!(lines(&graph), ["ConfigMap b: a"], "fails: {fails}");
        drop(controller);
        settle().await;
        assert_eq!(lines(&handle.graph().unwrap()), NOBODY);
    }
}

#[tokio::test(start_paused = true)]
async fn pictures_keep_names_as_text_and_show_no_key_of_an_index() -> Result<(), Error> {
    let (owners, inputs) = (cache("owners", &["ns/a@1"]).await, cache("inputs", &[]).await);
    let mut tracker = Tracker::start(owners.controller().keep_graph()).await;
    let reads = tracker.reads("ns/a").await;
    reads.get(&*inputs, "ns", "\"]\n<b>\\").await?;
    reads.list(&*inputs, &Query::all().indexed(&inputs.add_index(|_| ["hunter2"]), "hunter2")).await?;
    let graph = graph_of(&mut tracker).await;
    let mermaid = r#"flowchart LR
    n0["owners ns/a"]
    n1["inputs ns/#34;#93;#10;#60;b#62;#92;"]
    n0 --> n1
    n2["inputs list (by an index)"]
    n0 --> n2
"#;
    assert_eq!(graph.to_mermaid(), mermaid);
    let dot = r#"digraph {
    rankdir=LR
    node [shape=box]
    n0 [label="owners ns/a"]
    n1 [label="inputs ns/&#34;&#93;&#10;&#60;b&#62;&#92;&#92;"]
    n0 -> n1
    n2 [label="inputs list (by an index)"]
    n0 -> n2
}
"#;
    assert_eq!(graph.to_dot(), dot);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn the_most_read_are_those_that_a_count_of_every_object_gives() -> Result<(), Error> {
    for seed in 0..40 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let inputs = Fed::new((0..8).map(|at| object(&format!("ns/{at}@1 tier={}", rng.u8(..3))))).await;
        let owners = Fed::new((0..6).map(|at| object(&format!("ns/{at}@1")))).await;
        let (mut tracker, mut edges) =
            (Tracker::start(owners.controller().keep_graph()).await, BTreeSet::new());
        let mut reconciles = Vec::new();
        for owner in owners.snapshot() {
            reconciles.push((tracker.reads(&format!("ns/{}", owner.name_any())).await, owner));
        }
        reconciles.sort_by_key(|(_, owner)| owner.name_any());
        for _ in 0..20 {
            let (reads, owner) = &reconciles[rng.usize(..reconciles.len())];
            let read = if rng.bool() {
                Vec::from_iter(reads.get(&*inputs, "ns", &rng.u8(..8).to_string()).await?)
            } else {
                reads.list(&*inputs, &tier(&rng.u8(..3).to_string())).await?
            };
            edges.extend(read.iter().map(|input| (format!("ns/{}", input.name_any()), owner.name_any())));
        }
        let edges = Vec::from_iter(edges);
        let mut counts =
            Vec::from_iter(edges.chunk_by(|a, b| a.0 == b.0).map(|all| (all[0].0.clone(), all.len())));
        counts.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
        for count in [0, 1, 3, usize::MAX] {
            let most_read = graph_of(&mut tracker).await.most_read(count).inputs;
            let found =
                Vec::from_iter(most_read.iter().map(|input| (input.objects.concat(), input.readers.len())));
            assert_eq!(found, counts[..count.min(counts.len())], "seed {seed}");
        }
    }
    Ok(())
}
