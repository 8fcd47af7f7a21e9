use kube_lockfree_core::{
    Observation::{self, *},
    ResourceVersion, ResourceVersionMap, Scope,
};
use std::{
    collections::BTreeSet,
    hash::{BuildHasher, RandomState},
    thread,
};

const WIDE: &str = "99999999999999999999999";

#[test]
fn events_are_judged_against_the_last_one_recorded() {
    let (versions, pods) = (ResourceVersionMap::new(), Scope::new("", "Pod"));
    let history: [(&str, &str, Observation); 15] = [
        ("a", "9", New),
        ("a", "10", Changed),
        ("a", "10", Duplicate),
        ("a", "9", Stale),
        ("b", "11", Recreated),
        ("a", "10", Stale),
        ("b", "9223372036854775808", Changed),
        ("b", "9223372036854775807", Stale),
        ("b", WIDE, Changed),
        ("b", WIDE, Duplicate),
        ("b", "token", Changed),
        ("b", "token", Duplicate),
        ("b", "0", Changed),
        ("b", "1", Changed),
        ("c", "1", Recreated),
    ];
    for (uid, version, expected) in history {
        assert_eq!(versions.observe(pods.key("ns", "pod"), uid, version), expected, "{uid} at {version}");
        let held = versions.get(pods.key("ns", "pod")).unwrap();
        assert_eq!(held.to_string() == version, expected != Stale);
        assert_eq!(expected.is_news(), !matches!(expected, Stale | Duplicate));
    }
}

/// kubebuilder-declarative-pattern's `lastRV`
#[test]
fn kinds_that_share_a_name_keep_their_own_versions_under_racing_watches() {
    let versions = ResourceVersionMap::new();
    let kinds = [Scope::new("", "Secret"), Scope::new("", "Event"), Scope::new("events.k8s.io", "Event")];
    let watch = |kind: &Scope| {
        let heard =
            (1..=2000).map(|version| versions.observe(kind.key("ns", "same"), "uid", &version.to_string()));
        heard.filter(|observation| observation.is_news()).count()
    };
    thread::scope(|scope| {
        let racers = kinds.each_ref().map(|kind| [scope.spawn(|| watch(kind)), scope.spawn(|| watch(kind))]);
        assert_eq!(racers.map(|[a, b]| a.join().unwrap() + b.join().unwrap()), [2000; 3]);
    });
}

#[test]
fn a_key_is_not_confused_by_where_its_parts_meet() {
    let (versions, pods) = (ResourceVersionMap::new(), Scope::new("", "Pod"));
    assert_eq!(
        [("ab", "c"), ("a", "bc")].map(|(ns, name)| versions.observe(pods.key(ns, name), "u", "1")),
        [New; 2]
    );
}

#[test]
fn every_part_of_a_key_is_hashed() {
    let (hasher, pods, jobs) = (RandomState::new(), Scope::new("", "Pod"), Scope::new("", "Job"));
    let keys =
        [pods.key("a", "b"), pods.key("a", "c"), pods.key("c", "b"), pods.key("ab", ""), jobs.key("a", "b")];
    assert_eq!(BTreeSet::from(keys.map(|key| hasher.hash_one(key))).len(), keys.len());
}

#[test]
fn a_delete_frees_only_the_entry_of_its_uid() {
    let (versions, pods) = (ResourceVersionMap::new(), Scope::new("", "Pod"));
    let key = pods.key("ns", "pod");
    versions.observe(key, "b", "5");
    assert!(!versions.observe_delete(key, "a") && !versions.is_empty());
    assert!(versions.observe_delete(key, "b") && versions.is_empty());
    assert_eq!(versions.observe(key, "b", "5"), New);
}

#[test]
fn a_relist_accepts_lower_versions_and_sweeps_only_its_own_scope() {
    let versions = ResourceVersionMap::new();
    let pods = Scope::new("", "Pod");
    let (selected, jobs) = (pods.clone().with_selector("a=b"), Scope::new("batch", "Job"));
    for key in ["kept", "gone", "news"].map(|name| pods.key("one", name)) {
        versions.observe(key, "uid", "1200");
    }
    for key in [pods.key("two", "gone"), selected.key("one", "gone"), jobs.key("one", "gone")] {
        versions.observe(key, "uid", "1200");
    }

    drop(versions.relist(&pods));
    let mut relist = versions.relist(&pods.clone().in_namespace("one"));
    assert_eq!(relist.observe(pods.key("one", "kept"), "uid", "1001"), Changed);
    versions.observe(pods.key("one", "news"), "uid", "1201");
    let vanished =
        Vec::from_iter(relist.finish().into_iter().map(|v| (v.namespace, v.name, v.uid, v.version)));
    assert_eq!(vanished, [("one".into(), "gone".into(), "uid".into(), ResourceVersion::from(1200))]);
    assert_eq!((versions.len(), versions.get(pods.key("one", "kept"))), (5, Some("1001".into())));

    let mut relist = versions.relist(&jobs);
    assert_eq!(relist.observe(jobs.key("one", "gone"), "uid", "1200"), Duplicate);
    assert_eq!(relist.finish(), []);
    versions.retain(|key| jobs.contains(key));
    assert_eq!(versions.len(), 1);
}

#[test]
fn a_scope_says_what_it_covers() {
    let scope =
        Scope::new("apps", "Deployment").in_namespace("prod").with_selector("a/b=c").with_selector("d");
    assert_eq!(scope.to_string(), "Deployment.apps in namespace prod matching a/b=c,d");
    assert_eq!(scope.clone().with_selector(""), scope);
    assert_eq!(Scope::new("", "Pod").to_string(), "Pod");
}
