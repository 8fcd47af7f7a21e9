//! One kind on a simulated API server, and its unreliable watches.

use fastrand::Rng;
use futures::{Stream, channel::mpsc};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    core::Status,
    runtime::watcher::{self, Event},
};
use std::collections::{BTreeMap, VecDeque};

type Message = Result<Event<ConfigMap>, u16>;

struct Watch {
    selects: fn(&ConfigMap) -> bool,
    /// Sent by the server and not yet received. An error is its status code.
    in_flight: VecDeque<Message>,
    is_connected: bool,
    receiver: mpsc::UnboundedSender<watcher::Result<Event<ConfigMap>>>,
}

#[derive(Default)]
pub(super) struct Server {
    pub(super) objects: BTreeMap<usize, ConfigMap>,
    pub(super) revision: usize,
    watches: Vec<Watch>,
}

impl Server {
    pub(super) fn watch(
        &mut self,
        selects: fn(&ConfigMap) -> bool,
    ) -> impl Stream<Item = watcher::Result<Event<ConfigMap>>> + use<> {
        let (receiver, events) = mpsc::unbounded();
        self.watches.push(Watch { selects, in_flight: VecDeque::new(), is_connected: false, receiver });
        events
    }

    /// Creates, updates or (for `None`) deletes an object.
    pub(super) fn write(&mut self, number: usize, mut new: Option<ConfigMap>) {
        self.revision += 1;
        let mut old = self.objects.remove(&number);
        for object in old.iter_mut().chain(&mut new) {
            object.metadata.resource_version = Some(self.revision.to_string());
        }
        if let Some(new) = &mut new {
            new.metadata.uid = Some(
                old.as_ref()
                    .and_then(|old| old.metadata.uid.clone())
                    .unwrap_or(format!("uid-{}", self.revision)),
            );
            self.objects.insert(number, new.clone());
        }
        for watch in self.watches.iter_mut().filter(|watch| watch.is_connected) {
            let applied = new.clone().filter(watch.selects).map(Event::Apply);
            watch
                .in_flight
                .extend(applied.or_else(|| old.clone().filter(watch.selects).map(Event::Delete)).map(Ok));
        }
    }

    /// Makes one watch deliver, repeat itself, stumble, break or reconnect.
    pub(super) fn disturb(&mut self, rng: &mut Rng, one_break_in: usize) {
        let chosen = rng.usize(..self.watches.len());
        let watch = &mut self.watches[chosen];
        if !watch.is_connected {
            watch.relist(&self.objects);
        } else if rng.usize(..one_break_in) == 0 {
            // This cuts a list short too, if one is in flight.
            watch.in_flight.truncate(rng.usize(..=watch.in_flight.len()));
            watch.in_flight.push_back(Err(410));
            watch.is_connected = false;
        } else if rng.u8(..10) == 0 {
            let last_event =
                watch.in_flight.back().filter(|last| matches!(last, Ok(Event::Apply(_) | Event::Delete(_))));
            watch.in_flight.push_back(last_event.cloned().unwrap_or(Err(503)));
        } else {
            watch.deliver(rng.usize(..=watch.in_flight.len()));
        }
    }

    /// Reconnects every watch and delivers all that is in flight.
    pub(super) fn calm_down(&mut self) {
        for watch in &mut self.watches {
            if !watch.is_connected {
                watch.relist(&self.objects);
            }
            watch.deliver(watch.in_flight.len());
        }
    }
}

impl Watch {
    fn relist(&mut self, objects: &BTreeMap<usize, ConfigMap>) {
        let listed = objects.values().filter(|object| (self.selects)(object)).cloned().map(Event::InitApply);
        self.in_flight.extend([Event::Init].into_iter().chain(listed).chain([Event::InitDone]).map(Ok));
        self.is_connected = true;
    }

    fn deliver(&mut self, count: usize) {
        let as_error =
            |code: u16| watcher::Error::WatchError(Status::failure("simulated", "").with_code(code).boxed());
        for message in self.in_flight.drain(..count) {
            self.receiver.unbounded_send(message.map_err(as_error)).expect("the cache is running");
        }
    }
}
