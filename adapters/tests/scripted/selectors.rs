//! Which objects select these labels?

use crate::{support::names, *};
use kube::core::{Expression, Selector, SelectorExt};
use kube_lockfree::Query;
use std::collections::BTreeMap;

/// A policy's labels stand for its selector: `K=V`, `K=V,W`, `K=!V`, `K=*` for exists and `K=!` for its opposite.
fn selector_of(policy: &ConfigMap) -> Option<Selector> {
    let expression = |(key, value): (String, String)| match &*value {
        "*" => Expression::Exists(key),
        "!" => Expression::DoesNotExist(key),
        _ if value.starts_with('!') => Expression::NotEqual(key, value[1..].into()),
        _ if value.contains(',') => Expression::In(key, value.split(',').map(Into::into).collect()),
        _ => Expression::Equal(key, value),
    };
    let labels = Some(policy.labels().clone()).filter(|labels| !labels.contains_key("none"))?;
    Some(labels.into_iter().map(expression).collect())
}

#[tokio::test(start_paused = true)]
async fn the_index_answers_as_a_scan_of_the_selectors_does() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut words = |values: &[&str]| {
        let keys = Vec::from_iter(["a", "b", "c"].into_iter().filter(|_| random.bool()));
        String::from_iter(keys.iter().map(|key| format!(" {key}={}", random.choice(values).unwrap())))
    };
    let policies = Fed::new([object("ns/nothing@1 none=1")]).await;
    let (index, mut found) = (policies.add_selector_index(selector_of), 0);
    for round in 0..300 {
        let selector = words(&["1", "2", "1,2", "!1", "*", "!"]);
        policies.apply(object(&format!("ns/p{}@1{selector}", round % 40))).await;
        let workload = object(&format!("w@1{}", words(&["1", "2", "3"])));
        let selects = |it: &Arc<ConfigMap>| selector_of(it).is_some_and(|it| it.matches(workload.labels()));
        let expected = names(policies.snapshot().into_iter().filter(selects));
        assert_eq!(names(policies.list(&Query::all().selecting(&index, workload.labels()))), expected);
        found += expected.len();
    }
    assert!(found > 1000, "{found}");
}

#[tokio::test(start_paused = true)]
async fn a_policy_that_selects_four_of_two_hundred_workloads_wakes_those_four() {
    let workloads = (0..200).map(|number| object(&format!("ns/w{number}@1 env=prod team=t{}", number % 50)));
    let (workloads, policies) = (Fed::new(workloads).await, Fed::new([]).await);
    let index = policies.add_selector_index(selector_of);
    let mut tracker = Tracker::start(workloads.controller()).await;
    let mut woken_by = async |policy: &str| {
        for workload in workloads.snapshot() {
            let query = Query::all().in_namespace("ns").selecting(&index, workload.labels());
            tracker
                .reads(&format!("ns/{}", workload.name_any()))
                .await
                .list(&*policies, &query)
                .await
                .unwrap();
        }
        policies.apply(object(policy)).await;
        tracker.take_triggered().await
    };
    assert_eq!(woken_by("ns/p@1 env=prod team=t7").await, ["ns/w107", "ns/w157", "ns/w57", "ns/w7"]);
    assert_eq!(
        woken_by("ns/p@1 env=prod team=t8").await.len(),
        8,
        "those that it left, and those that it took"
    );
    assert_eq!(woken_by("other/p@1 env=prod").await, NOBODY);
    assert_eq!(woken_by("ns/none@1 none=1").await, NOBODY);
    assert_eq!(woken_by("ns/negation@1 team=!t0").await.len(), 196);
    assert_eq!(woken_by("ns/empty@1").await.len(), 200);
}

#[tokio::test(start_paused = true)]
async fn a_requirement_that_every_selector_shares_does_not_make_them_all_candidates() {
    let policies = (0..1000).map(|number| object(&format!("ns/p{number}@1 a=shared m={number} z=shared")));
    let (policies, tested) = (Fed::new(policies).await, Runs::default());
    let runs = tested.clone();
    let index = policies.add_selector_index(move |policy| {
        runs.count();
        selector_of(policy)
    });
    tested.take();
    let labels =
        [("a", "shared"), ("m", "7"), ("z", "shared")].map(|(key, value)| (key.into(), value.into()));
    assert_eq!(names(policies.list(&Query::all().selecting(&index, &BTreeMap::from(labels)))), ["p7"]);
    let tested = tested.take();
    assert!(tested < 20, "{tested} selectors were tested");
}

#[tokio::test(start_paused = true)]
async fn derived_rows_can_be_asked_too() {
    let policies = Fed::new(["ns/a@1 team=a", "ns/b@1 team=b"].map(object)).await;
    let workloads = Fed::new(["ns/x@1 team=a", "ns/y@1 team=c"].map(object)).await;
    let selectors = Derived::map("selectors", &*policies, |_, _, policy| Ok(selector_of(policy)));
    let (index, runs) = (selectors.add_selector_index(|selector| Some(selector.clone())), Runs::default());
    let counted = runs.clone();
    let applied = Derived::map("applied", &*workloads, move |inputs, _, workload| {
        counted.count();
        let selecting = inputs.list(&selectors, &Query::all().selecting(&index, workload.labels()))?;
        Ok(Some(Vec::from_iter(selecting.into_iter().map(|(key, _)| key))))
    });
    applied.catch_up().await.unwrap();
    assert_eq!(rows(&applied), ["ns/x: [ns/a]", "ns/y: []"]);
    runs.take();
    policies.apply(object("ns/b@1 team=b,c")).await;
    applied.catch_up().await.unwrap();
    assert_eq!(rows(&applied), ["ns/x: [ns/a]", "ns/y: [ns/b]"]);
    assert_eq!(runs.take(), 1);
}
