//! The cases of a derived view: each Service's ready addresses, under the churn of its Pods.

use super::churn::{CHANGES_PER_EFFECT, Churn, names};
use crate::{
    Workload,
    harness::{Tickets, beside, paced},
    keys,
    operator::playback::{Playback, event},
    peers::{PodFeed, View},
    scaled,
};
use cpu_time::{ProcessTime, ThreadTime};
use futures::{StreamExt, channel::mpsc, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, runtime::watcher::Event};
use kube_lockfree::KeyRef;
use serde_json::Value;
use std::{
    hint::black_box,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};
use tokio::runtime::{Builder, Runtime, RuntimeFlavor};

const SERVICES: usize = scaled(2_000);

/// Long enough for every thread to go to sleep between two events.
const LULL: Duration = Duration::from_micros(500);

/// 10,000 events a second, as in `cache-get`.
const PERIOD_OF_AN_EFFECT: Duration = Duration::from_millis(1);

enum Sender {
    Wire(Playback),
    Decoded(mpsc::UnboundedSender<Pod>),
}

/// A view that has listed, and the means to change its Pods.
struct Rig<V> {
    view: Arc<V>,
    churn: Churn,
    sender: Sender,
    runtime: Runtime,
}

fn decode(pod: Value) -> Pod {
    serde_json::from_value(pod).unwrap()
}

impl<V: View> Rig<V> {
    fn new(services: usize, is_decoded: bool, mut runtime: Builder) -> Self {
        let (churn, runtime) = (Churn::new(services), runtime.enable_time().build().unwrap());
        let entered = runtime.enter();
        let (sender, feed) = if is_decoded {
            let ((sender, changes), at_first) = (mpsc::unbounded(), Churn::new(services));
            let pods = (0..churn.pods()).map(move |pod| Event::InitApply(decode(at_first.pod(pod))));
            let list = stream::iter([Event::Init].into_iter().chain(pods).chain([Event::InitDone]));
            (Sender::Decoded(sender), PodFeed::Decoded(list.chain(changes.map(Event::Apply)).map(Ok).boxed()))
        } else {
            let server = Playback::default();
            server.fill("pods", churn.pods(), |pod| churn.pod(pod));
            let api = Api::all(server.client());
            (Sender::Wire(server), PodFeed::Wire(api.into()))
        };
        let view = Arc::new(V::start(churn.services(), feed));
        drop(entered);
        let rig = Self { view, churn, sender, runtime };
        rig.wait_for(0..services);
        rig
    }

    /// Until the view is right for each of these Services.
    fn wait_for(&self, services: impl IntoIterator<Item = usize>) {
        let deadline = Instant::now() + Duration::from_secs(300);
        for service in services {
            let ([namespace, name], expected) = (names(service), self.churn.addresses(service));
            while self.view.get(KeyRef::new(&namespace, &name)).as_deref() != Some(&expected) {
                assert!(Instant::now() < deadline, "the view of {name} is wrong");
                if self.runtime.handle().runtime_flavor() == RuntimeFlavor::CurrentThread {
                    self.runtime.block_on(tokio::task::yield_now());
                } else {
                    thread::sleep(LULL);
                }
            }
        }
    }

    /// Makes at least `events` changes, and gives the CPU time that the other threads spend on each, in nanoseconds.
    fn play(&mut self, events: usize, pause: Option<Duration>) -> f64 {
        let events = events.next_multiple_of(CHANGES_PER_EFFECT);
        let (pods, services): (Vec<Value>, Vec<usize>) = (0..events).map(|_| self.churn.change()).unzip();
        let (lines, pods) = match self.sender {
            Sender::Wire(_) => (pods.iter().map(|pod| event("MODIFIED", pod)).collect(), Vec::new()),
            Sender::Decoded(_) => (Vec::new(), pods.into_iter().map(decode).collect()),
        };
        let (of_all, of_this) = (ProcessTime::now(), ThreadTime::now());
        match &self.sender {
            Sender::Wire(server) => lines.chunks(pause.map_or(events, |_| 1)).for_each(|lines| {
                self.runtime.block_on(server.send("pods", lines));
                pause.into_iter().for_each(thread::sleep);
            }),
            Sender::Decoded(sender) => pods.into_iter().for_each(|pod| sender.unbounded_send(pod).unwrap()),
        }
        self.wait_for(services.into_iter().rev().step_by(CHANGES_PER_EFFECT));
        let of_this = of_this.elapsed();
        of_all.elapsed().saturating_sub(of_this).as_nanos() as f64 / events as f64
    }
}

fn cpu<V: View>(services: usize, pause: Option<Duration>) -> Workload {
    let mut two_workers = Builder::new_multi_thread();
    two_workers.worker_threads(2);
    let mut rig: Rig<V> = Rig::new(services, false, two_workers);
    Box::new(move |events, _| rig.play(events, pause))
}

pub(super) fn burst<V: View>() -> Workload {
    cpu::<V>(SERVICES, None)
}

pub(super) fn large<V: View>() -> Workload {
    cpu::<V>(10 * SERVICES, None)
}

pub(super) fn lone<V: View>() -> Workload {
    cpu::<V>(SERVICES, Some(LULL))
}

/// One thread makes the changes and keeps the view, and the others read.
pub(super) fn read<V: View + Send>() -> Workload {
    let mut rig: Rig<V> = Rig::new(SERVICES, true, Builder::new_current_thread());
    let services = Vec::from_iter(keys::shuffled(SERVICES).into_iter().map(names));
    let (view, mut tickets) = (Arc::clone(&rig.view), Tickets::default());
    Box::new(move |operations, threads| {
        let read = |ticket: usize| {
            let [namespace, name] = &services[ticket % SERVICES];
            black_box(view.get(KeyRef::new(namespace, name)).unwrap().len());
        };
        beside(paced(PERIOD_OF_AN_EFFECT, || _ = rig.play(CHANGES_PER_EFFECT, None)), || {
            tickets.run(threads - 1, operations, |batch| batch.for_each(read))
        })
    })
}
