//! One kind on an in-memory cluster, with the truth to check against, and random faults.

use crate::{Purpose, Shorthand};
use fastrand::Rng;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Resource, ResourceExt, runtime::watcher::Config};
use kube_lockfree_testing::{Answer, Cluster, Connection};
use serde_json::json;
use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};
use tokio::time::Instant;

pub(super) fn locate(number: usize) -> (String, String) {
    (format!("ns-{}", number % 2), format!("object-{number}"))
}

fn path(number: usize) -> String {
    let (namespace, name) = locate(number);
    format!("{namespace}/{name}")
}

#[derive(Default)]
pub(super) struct Server {
    pub(super) cluster: Cluster,
    /// A bad object is here as it would be without its bad field.
    pub(super) objects: BTreeMap<usize, ConfigMap>,
    pub(super) bad: BTreeSet<usize>,
    pub(super) changes: usize,
    cut_off_at: Option<Instant>,
}

impl Server {
    /// It has both namespaces, as a client cannot create an object in any other.
    pub(super) fn new() -> Self {
        let namespaces = (0..2).map(|it| {
            format!("{{ apiVersion: v1, kind: Namespace, metadata: {{ name: {} }} }}\n---\n", locate(it).0)
        });
        Self {
            cluster: Cluster::from_yaml(&String::from_iter(namespaces)).expect("they are valid"),
            ..Self::default()
        }
    }

    pub(super) fn api<K: Resource<DynamicType = ()>>(&self) -> Api<K> {
        Api::all(self.cluster.client())
    }

    /// Pages are short, so that faults fall between them.
    pub(super) fn random_config(names: usize, rng: &mut Rng) -> Config {
        if rng.u8(..4) == 0 { Config::default().streaming_lists() } else { Config::default() }
            .page_size(names as u32 / 2)
    }

    pub(super) fn put(&mut self, number: usize, mut object: ConfigMap, is_bad: bool) {
        object.annotations_mut().insert("edition".into(), self.changes.to_string());
        let mut json = json!(object);
        if is_bad {
            json["immutable"] = json!("maybe");
            self.bad.insert(number);
        } else {
            self.bad.remove(&number);
        }
        let stored = self.cluster.put(&path(number), json);
        object.metadata.resource_version = stored["metadata"]["resourceVersion"].as_str().map(Into::into);
        object.metadata.uid = stored["metadata"]["uid"].as_str().map(Into::into);
        self.objects.insert(number, object);
        self.changes += 1;
    }

    /// All at one version.
    pub(super) fn delete(&mut self, numbers: &[usize]) {
        let paths = Vec::from_iter(numbers.iter().copied().map(path));
        self.cluster.remove(&Vec::from_iter(paths.iter().map(String::as_str)));
        for number in numbers {
            self.objects.remove(number);
            self.bad.remove(number);
        }
        self.changes += numbers.len();
    }

    pub(super) fn is_bad(&self, name: &str) -> bool {
        self.bad.iter().any(|number| self.objects[number].name_any() == name)
    }

    /// A watch whose slow answer was decided before a cut-off opens after it. This cuts that off too.
    pub(super) fn cut_off_late_watches(&mut self) {
        let mut is_any_heard = false;
        self.cluster.each_watch(|watch| is_any_heard |= !watch.is_silent());
        if self.cut_off_at.is_some() && is_any_heard {
            self.cluster.each_watch(Connection::go_silent);
            self.cut_off_at = Some(Instant::now());
        }
    }

    /// How long no watch has been able to hear from the server.
    pub(super) fn cut_off_for(&self) -> Duration {
        self.cut_off_at.map_or(Duration::ZERO, |at| at.elapsed())
    }

    /// Delays or delivers the events of one watch, and now and then does worse.
    pub(super) fn disturb(&mut self, rng: &mut Rng, one_fault_in: usize) {
        if rng.usize(..one_fault_in) == 0 {
            return match rng.u8(..10) {
                0 => self.cut_off(rng),
                1 => self.be_flaky(rng),
                8 | 9 if self.serves_fetches() => self.spoil_fetches(rng),
                2 | 3 => self.mend(),
                _ => self.end_a_watch(rng),
            };
        }
        self.with_a_watch(rng, |watch, rng| match rng.u8(..10) {
            0 => watch.repeat(),
            1..5 => watch.hold(true),
            5 => watch.hold(false),
            _ => watch.deliver(rng.usize(1..4)),
        });
    }

    /// Mends the server. A connection that has gone silent stays so.
    pub(super) fn calm_down(&mut self) {
        self.mend();
        self.cluster.each_watch(|watch| watch.hold(false));
    }

    fn mend(&mut self) {
        self.cluster.mend();
        self.cut_off_at = None;
    }

    fn with_a_watch(&self, rng: &mut Rng, work: fn(&mut Connection, &mut Rng)) {
        let (chosen, mut positions) = (rng.choice(0..self.cluster.watches()), 0..);
        self.cluster.each_watch(|watch| {
            if positions.next() == chosen {
                work(watch, rng);
            }
        });
    }

    fn end_a_watch(&self, rng: &mut Rng) {
        if rng.bool() {
            self.cluster.compact();
        }
        self.with_a_watch(rng, |watch, rng| {
            watch.deliver(rng.usize(..3));
            match rng.u8(..6) {
                0 => watch.close(),
                1 => watch.go_silent(),
                2 => watch.fail(410),
                3 => watch.fail(500),
                _ => watch.reset(),
            }
        });
    }

    /// No watch works from now on, though lists may.
    fn cut_off(&mut self, rng: &mut Rng) {
        let (answer, do_lists_work) = (random_failure(rng), rng.bool());
        self.cluster.answer(move |it| {
            if do_lists_work && Purpose::of(it) != Purpose::Watch { Answer::Serve } else { answer.clone() }
        });
        self.cluster.each_watch(if rng.bool() { Connection::go_silent } else { Connection::reset });
        self.cut_off_at = Some(Instant::now());
    }

    fn serves_fetches(&self) -> bool {
        !self.cluster.requests_to(Purpose::Get).is_empty()
    }

    /// Fetches fail, are slow, or bring a state that is old by the time it arrives.
    fn spoil_fetches(&mut self, rng: &mut Rng) {
        let mut rng = rng.fork();
        self.cut_off_at = None;
        self.cluster.answer(move |request| match rng.u8(..6) {
            _ if Purpose::of(request) != Purpose::Get => Answer::Serve,
            0 | 1 => random_failure(&mut rng),
            2 => Answer::Outdated,
            3 => Answer::Serve.after(Duration::from_secs(rng.u64(..3))),
            _ => Answer::Trickle(Duration::from_millis(1 << rng.u8(..10))),
        });
    }

    fn be_flaky(&mut self, rng: &mut Rng) {
        let mut rng = rng.fork();
        self.cut_off_at = None;
        self.cluster.answer(move |request| match rng.u8(..8) {
            0 | 1 => random_failure(&mut rng),
            3 if Purpose::of(request) == Purpose::Write => Answer::Lost,
            2 => Answer::Trickle(Duration::from_millis(rng.u64(..300))),
            3 => Answer::EndlessList,
            4 => Answer::Serve.after(Duration::from_secs(rng.u64(..3))),
            _ => Answer::Serve,
        });
    }
}

fn random_failure(rng: &mut Rng) -> Answer {
    match rng.u8(..8) {
        0 | 1 => Answer::Hang,
        2 => Answer::Unreachable,
        3 => Answer::Status(403).after(Duration::from_secs(5)),
        4 => Answer::Text(String::new()),
        _ => Answer::Status([403, 404, 422, 429, 500][rng.usize(..5)]),
    }
}
