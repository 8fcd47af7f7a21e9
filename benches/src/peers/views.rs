//! Ways to keep each Service's ready addresses current.

use super::RwLock;
use futures::{StreamExt, stream, stream::BoxStream};
use k8s_openapi::api::core::v1::{Pod, Service};
use kube::{
    Api, ResourceExt,
    core::Selector,
    runtime::{
        reflector,
        watcher::{self, Config, Event},
    },
};
use kube_lockfree::{Cache, DefaultHashBuilder, Derived, KeyRef, ObjectKey, Query};
use std::{collections::BTreeMap, mem, net::IpAddr, sync::Arc};

type Map<K, V> = hashbrown::HashMap<K, V, DefaultHashBuilder>;
type Labels = BTreeMap<String, String>;

/// Sorted.
pub type Addresses = Arc<Vec<IpAddr>>;

/// Where a view's Pods come from.
#[expect(missing_debug_implementations, reason = "a stream has none")]
pub enum PodFeed {
    /// As JSON, through a watch.
    Wire(Box<Api<Pod>>),
    /// As a watcher's events.
    Decoded(BoxStream<'static, watcher::Result<Event<Pod>>>),
}

/// The reading end of a view, which tasks on the current runtime keep.
pub trait View: Sync + 'static {
    /// The Services never change.
    fn start(services: Vec<Service>, pods: PodFeed) -> Self;
    /// One Service's addresses, once the Pods are listed.
    fn get(&self, service: KeyRef<'_>) -> Option<Addresses>;
}

fn ready_address(pod: &Pod) -> Option<IpAddr> {
    let status = pod.status.as_ref()?;
    let is_ready = status.conditions.iter().flatten().any(|it| it.type_ == "Ready" && it.status == "True");
    status.pod_ip.as_ref().filter(|_| is_ready)?.parse().ok()
}

fn selector_of(service: &Service) -> Labels {
    service.spec.as_ref().and_then(|spec| spec.selector.clone()).unwrap_or_default()
}

fn key_of(object: &impl ResourceExt) -> KeyRef<'_> {
    let [namespace, name] =
        [&object.meta().namespace, &object.meta().name].map(|it| it.as_deref().unwrap_or_default());
    KeyRef::new(namespace, name)
}

fn cache_of(pods: PodFeed) -> Cache<Pod> {
    match pods {
        PodFeed::Wire(api) => Cache::watch(*api, Config::default()),
        PodFeed::Decoded(events) => Cache::builder().stream(events).build(),
    }
}

fn query_of(service: &Service) -> Query<Pod> {
    Query::all().in_namespace(key_of(service).namespace).matching(Selector::from_iter(selector_of(service)))
}

fn sorted(addresses: impl IntoIterator<Item = Option<IpAddr>>) -> Vec<IpAddr> {
    let mut addresses = Vec::from_iter(addresses.into_iter().flatten());
    addresses.sort_unstable();
    addresses
}

/// A derived collection on two caches.
#[derive(Debug)]
pub struct OurView(Derived<ObjectKey, Vec<IpAddr>>);

impl View for OurView {
    fn start(services: Vec<Service>, pods: PodFeed) -> Self {
        let list = [Event::Init]
            .into_iter()
            .chain(services.into_iter().map(Event::InitApply))
            .chain([Event::InitDone]);
        let services = Cache::builder().stream(stream::iter(list).map(Ok).chain(stream::pending())).build();
        let pods = cache_of(pods);
        Self(Derived::map("addresses", &services, move |inputs, _, service| {
            Ok(Some(sorted(inputs.list(&pods.part(ready_address), &query_of(service))?)))
        }))
    }

    #[inline]
    fn get(&self, service: KeyRef<'_>) -> Option<Addresses> {
        self.0.get(&service)
    }
}

/// Our cache of Pods with nothing derived from it, which shows its share of the cost. Each read lists.
#[derive(Debug)]
pub struct CacheAlone(Cache<Pod>, Map<ObjectKey, Query<Pod>>);

impl View for CacheAlone {
    fn start(services: Vec<Service>, pods: PodFeed) -> Self {
        Self(
            cache_of(pods),
            services.iter().map(|service| (key_of(service).into(), query_of(service))).collect(),
        )
    }

    fn get(&self, service: KeyRef<'_>) -> Option<Addresses> {
        Some(sorted(self.0.list(self.1.get(&service)?).iter().map(|pod| ready_address(pod))).into())
    }
}

/// All that the peers keep of a Pod.
struct Backend {
    labels: Labels,
    address: Option<IpAddr>,
}

/// The writer's own state, which needs no lock.
struct Join {
    /// By namespace, and by the key and the value of their first label.
    selectors: Map<String, Map<String, Map<String, Vec<Selecting>>>>,
    services: Vec<ObjectKey>,
    pods: Map<ObjectKey, Backend>,
}

type Selecting = (ObjectKey, Labels);

impl Join {
    fn new(services: &[Service]) -> Self {
        let mut join = Self { selectors: Map::default(), services: Vec::new(), pods: Map::default() };
        for service in services {
            let (key, selector) = (ObjectKey::from(key_of(service)), selector_of(service));
            let (label, value) = selector.first_key_value().expect("each Service has a selector");
            let in_namespace = join.selectors.entry_ref(key.as_key_ref().namespace).or_default();
            let peers = in_namespace.entry_ref(label).or_default().entry_ref(value).or_default();
            peers.push((key.clone(), selector));
            join.services.push(key);
        }
        join
    }

    /// Each Service that a Pod is a ready endpoint of, with its address.
    fn endpoints<'a>(
        &'a self,
        namespace: &str,
        pod: &'a Backend,
    ) -> impl Iterator<Item = (&'a ObjectKey, IpAddr)> {
        let selectors = self.selectors.get(namespace);
        let candidates =
            pod.labels.iter().filter_map(move |(label, value)| selectors?.get(label)?.get(value));
        let selects =
            |selector: &Labels| selector.iter().all(|(label, value)| pod.labels.get(label) == Some(value));
        candidates.flatten().filter_map(move |(service, selector)| {
            Some((service, pod.address.filter(|_| selects(selector))?))
        })
    }

    fn rebuilt(&self) -> Map<ObjectKey, Addresses> {
        let mut view: Map<&ObjectKey, Vec<IpAddr>> =
            self.services.iter().map(|key| (key, Vec::new())).collect();
        for (key, pod) in &self.pods {
            for (service, address) in self.endpoints(key.as_key_ref().namespace, pod) {
                view.entry(service).or_default().push(address);
            }
        }
        view.values_mut().for_each(|addresses| addresses.sort_unstable());
        view.into_iter().map(|(key, addresses)| (key.clone(), Arc::new(addresses))).collect()
    }

    /// Returns what it held before.
    fn put(&mut self, pod: &mut Pod) -> Option<Backend> {
        let new =
            Backend { address: ready_address(pod), labels: pod.metadata.labels.take().unwrap_or_default() };
        match self.pods.get_mut(&key_of(pod)) {
            Some(old) => Some(mem::replace(old, new)),
            None => self.pods.insert(key_of(pod).into(), new),
        }
    }

    /// Takes the write lock only if the view changes, and only to swap the rows in.
    fn update(&mut self, mut pod: Pod, view: &RwLock<Map<ObjectKey, Addresses>>) {
        let (address, key) = (ready_address(&pod), key_of(&pod));
        if self.pods.get(&key).is_some_and(|old| old.address == address && old.labels == *pod.labels()) {
            return;
        }
        let (old, key) = (self.put(&mut pod), key_of(&pod));
        let lost = old.iter().flat_map(|old| self.endpoints(key.namespace, old)).map(|it| (it, false));
        let gained = self.endpoints(key.namespace, &self.pods[&key]).map(|it| (it, true));
        for ((service, address), is_gained) in lost.chain(gained) {
            let mut addresses = Vec::clone(&view.read()[service]);
            let position = addresses.partition_point(|held| *held < address);
            if is_gained {
                addresses.insert(position, address);
            } else {
                addresses.remove(position);
            }
            let (key, row) = (service.clone(), Arc::new(addresses));
            let replaced = view.write().insert(key, row);
            drop(replaced);
        }
    }
}

/// A view behind a lock, kept by one task from kube's watcher.
#[derive(Debug)]
pub struct LockedView<const IS_INCREMENTAL: bool, const KEEPS_PODS: bool>(
    Arc<RwLock<Map<ObjectKey, Addresses>>>,
);

/// Edits only the rows that an event changes.
pub type ByHand = LockedView<true, false>;
/// The same beside kube's reflector, so that it keeps whole Pods as we do.
pub type ByHandWithStore = LockedView<true, true>;
/// Builds the whole view again after each event.
pub type Recompute = LockedView<false, false>;

impl<const IS_INCREMENTAL: bool, const KEEPS_PODS: bool> View for LockedView<IS_INCREMENTAL, KEEPS_PODS> {
    fn start(services: Vec<Service>, pods: PodFeed) -> Self {
        let mut events = match pods {
            PodFeed::Wire(api) => watcher::watcher(*api, Config::default()).boxed(),
            PodFeed::Decoded(events) => events,
        };
        if KEEPS_PODS {
            events = reflector::reflector(reflector::store().1, events).boxed();
        }
        let (this, mut join) = (Self(Arc::default()), Join::new(&services));
        let view = Arc::clone(&this.0);
        tokio::spawn(async move {
            let rebuild = |join: &Join| {
                let rebuilt = join.rebuilt();
                let replaced = mem::replace(&mut *view.write(), rebuilt);
                drop(replaced);
            };
            while let Some(event) = events.next().await {
                match event.expect("the feed does not fail") {
                    Event::Init => join.pods.clear(),
                    Event::InitApply(mut pod) => drop(join.put(&mut pod)),
                    Event::InitDone => rebuild(&join),
                    Event::Apply(pod) if IS_INCREMENTAL => join.update(pod, &view),
                    Event::Apply(mut pod) => {
                        join.put(&mut pod);
                        rebuild(&join);
                    }
                    Event::Delete(_) => unreachable!("the churn deletes no Pod"),
                }
            }
        });
        this
    }

    #[inline]
    fn get(&self, service: KeyRef<'_>) -> Option<Addresses> {
        self.0.read().get(&service).cloned()
    }
}
