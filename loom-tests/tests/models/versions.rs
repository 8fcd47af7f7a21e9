use crate::{beside, model, model_within};
use loom::sync::atomic::{AtomicBool, Ordering::Relaxed};
use modelled_core::{
    KeyRef,
    Observation::{self, *},
    RefIndex, ResourceVersionMap, Scope,
    ledger::{Identity, Incoming, Outcome, Record, SharedLedger},
};
use std::sync::Arc;

struct Pod(ResourceVersionMap, Scope);

impl Pod {
    fn at(version: Option<&str>) -> Arc<Self> {
        let pod = Self(ResourceVersionMap::new(), Scope::new("", "Pod"));
        version.map(|version| pod.observe("a", version));
        Arc::new(pod)
    }

    fn observe(&self, uid: &str, version: &str) -> Observation {
        self.0.observe(self.1.key("ns", "pod"), uid, version)
    }

    fn version(&self) -> Option<String> {
        self.0.get(self.1.key("ns", "pod")).map(|version| version.to_string())
    }
}

#[test]
fn of_racing_observes_exactly_one_hears_news() {
    for (held, uid, version) in
        [(None, "a", "2"), (Some("1"), "a", "2"), (Some("1"), "b", "2"), (Some("1"), "a", "token")]
    {
        model_within(3, move || {
            let pod = Pod::at(held);
            let others = [(); 2].map(|()| beside(&pod, move |pod| pod.observe(uid, version)));
            let mut heard = vec![pod.observe(uid, version)];
            heard.extend(others.map(|join| join()));
            assert_eq!(heard.iter().filter(|observation| observation.is_news()).count(), 1);
        });
    }
}

#[test]
fn an_advance_in_place_against_a_replacement() {
    model(|| {
        let pod = Pod::at(Some("1"));
        let recreation = beside(&pod, |pod| pod.observe("b", "2"));
        let outcome = (pod.observe("a", "3"), recreation());
        assert!(matches!(outcome, (Changed, Stale) | (Recreated, Recreated)), "{outcome:?}");
        assert_eq!(pod.version().as_deref(), Some("3"));
    });
}

#[test]
fn observe_against_delete() {
    model(|| {
        let pod = Pod::at(Some("1"));
        let delete = beside(&pod, |pod| pod.0.observe_delete(pod.1.key("ns", "pod"), "a"));
        let heard = pod.observe("a", "2");
        assert!(delete());
        assert!(matches!((heard, pod.version().as_deref()), (Changed, None) | (New, Some("2"))));
    });
}

#[test]
fn observe_against_a_relist_sweep() {
    model(|| {
        let pod = Pod::at(Some("1"));
        let relist = pod.0.relist(&pod.1);
        let sweep = beside(&pod, |_| relist.finish().len());
        let outcome = (pod.observe("a", "2"), sweep());
        assert!(matches!(outcome, (Changed, 0) | (New, 1)), "{outcome:?}");
        assert_eq!(pod.version().as_deref(), Some("2"));
    });
}

#[test]
fn who_hears_duplicate_sees_what_the_first_observer_did() {
    model(|| {
        let shared = Arc::new((Pod::at(Some("1")), AtomicBool::new(false)));
        let first = beside(&shared, |(pod, is_stored)| {
            is_stored.store(true, Relaxed);
            pod.observe("a", "2");
        });
        assert!(shared.0.observe("a", "2") != Duplicate || shared.1.load(Relaxed));
        first();
    });
}

#[test]
fn register_then_read_against_an_advance_in_place() {
    model(|| {
        let shared = Arc::new((RefIndex::new(), Pod::at(Some("1"))));
        let watcher = beside(&shared, |(readers, pod)| {
            pod.observe("a", "2");
            readers.owners_of(&"pod").contains(&"app")
        });
        let (readers, pod) = &*shared;
        readers.insert("app", "pod");
        let seen = pod.version();
        let is_triggered = watcher();
        assert!(seen.as_deref() == Some("2") || is_triggered, "the update was lost");
    });
}

struct Sighted(&'static str, &'static str);

impl Incoming for Sighted {
    fn key(&self) -> KeyRef<'_> {
        KeyRef { namespace: "ns", name: "pod" }
    }

    fn identity(&self) -> Identity<'_> {
        Identity { uid: self.0, version: self.1, fingerprint: None }
    }
}

#[test]
fn a_shared_ledgers_delete_against_a_recreation() {
    model(|| {
        let pod = Pod::at(Some("1"));
        let record = |pod: &Pod, record| SharedLedger::new(pod.0.clone(), pod.1.clone()).record(&record).0;
        let delete = beside(&pod, move |pod| record(pod, Record::Delete(Sighted("a", "2"))));
        let outcome = (record(&pod, Record::Apply(Sighted("b", "3"))), delete());
        assert!(
            matches!(
                outcome,
                (Outcome::News(New), Outcome::Deleted) | (Outcome::News(Recreated), Outcome::Dropped)
            ),
            "{outcome:?}"
        );
        assert_eq!(pod.version().as_deref(), Some("3"));
    });
}
