//! The stock contender: a reflector for each kind, and a map from each input to its readers under a mutex.
//!
//! A change takes its readers out of the map until they read again, so a burst triggers each of them once.

use super::{App, version_of};
use crate::keys::Key;
use futures::{StreamExt, channel::mpsc, stream};
use hashbrown::{HashMap, HashSet};
use k8s_openapi::api::core::v1::{ConfigMap, Pod, Secret};
use kube::{
    Api, Client, Resource, ResourceExt,
    runtime::{
        Controller, WatchStreamExt,
        reflector::{self, ObjectRef, Store},
        watcher::{Config, Event, watcher},
    },
};
use kube_lockfree::{DefaultHashBuilder, Watchable};
use std::{
    mem,
    sync::{Arc, Mutex},
};

type Readers = HashMap<Box<str>, HashSet<Key, DefaultHashBuilder>, DefaultHashBuilder>;

pub(super) fn key_of(object: &impl Resource) -> Key {
    let [namespace, name] =
        [&object.meta().namespace, &object.meta().name].map(|it| it.as_deref().unwrap_or_default());
    [namespace, "/", name].concat().into()
}

fn owners_of(child: &impl Resource) -> impl Iterator<Item = Key> {
    let apps = child.owner_references().iter().filter(|owner| owner.kind == "App");
    apps.map(|app| [child.meta().namespace.as_deref().unwrap_or_default(), "/", &app.name].concat().into())
}

/// One kind of input.
pub(super) struct Followed<K: Watchable> {
    store: Store<K>,
    readers: Arc<Mutex<Readers>>,
}

impl<K: Watchable<DynamicType = ()>> Followed<K> {
    fn new(client: &Client, is_owned: bool, triggers: mpsc::UnboundedSender<Vec<Key>>) -> Self {
        let ((store, writer), readers) = (reflector::store(), Arc::<Mutex<Readers>>::default());
        let mut events =
            watcher(Api::all(client.clone()), Config::default()).default_backoff().reflect(writer).boxed();
        let followed = Self { store, readers: Arc::clone(&readers) };
        tokio::spawn(async move {
            while let Some(event) = events.next().await {
                let woken: Vec<Key> = match event {
                    Ok(Event::Apply(input) | Event::Delete(input)) => {
                        let key = key_of(&input);
                        let taken = readers.lock().unwrap().remove(&*key);
                        taken.into_iter().flatten().chain(owners_of(&input).filter(|_| is_owned)).collect()
                    }
                    // The store shows a list only from here on, and what vanished in the gap has no event.
                    Ok(Event::InitDone) => {
                        let taken = mem::take(&mut *readers.lock().unwrap());
                        taken.into_values().flatten().collect()
                    }
                    _ => continue,
                };
                if !woken.is_empty() {
                    triggers.unbounded_send(woken).ok();
                }
            }
        });
        followed
    }

    pub(super) fn get(&self, namespace: &str, name: &str) -> Option<Arc<K>> {
        self.store.get(&ObjectRef::new(name).within(namespace))
    }

    /// Returns the newest version read.
    pub(super) fn read_all<'a>(&self, reader: &Key, inputs: impl Iterator<Item = (&'a str, &'a str)>) -> u64 {
        let read = |(namespace, name): (&str, &str)| {
            let key = [namespace, "/", name].concat().into();
            self.readers.lock().unwrap().entry(key).or_default().insert(Key::clone(reader));
            self.get(namespace, name).map_or(0, |input| version_of(&*input))
        };
        inputs.map(read).max().unwrap_or_default()
    }
}

type Inputs = (Followed<Secret>, Followed<ConfigMap>, Followed<Pod>);

pub(super) async fn wire(client: &Client, owns: bool) -> (Controller<App>, Inputs) {
    let (triggers, woken) = mpsc::unbounded();
    let (secrets, config_maps) =
        (Followed::new(client, false, triggers.clone()), Followed::new(client, owns, triggers.clone()));
    let pods = Followed::new(client, false, triggers);
    tokio::try_join!(secrets.store.wait_until_ready(), config_maps.store.wait_until_ready())
        .expect("their tasks never end");

    let (apps, writer) = reflector::store();
    let events = watcher(Api::all(client.clone()), Config::default()).default_backoff().reflect(writer);
    let reference = |app: Key| {
        let (namespace, name) = app.split_once('/').unwrap_or_default();
        ObjectRef::new(name).within(namespace)
    };
    let controller = Controller::for_stream(events.applied_objects(), apps)
        .reconcile_on(woken.flat_map(stream::iter).map(reference));
    (controller, (secrets, config_maps, pods))
}
