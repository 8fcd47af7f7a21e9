//! Chains and diamonds of derived collections, over seeded histories with relists and refusals.
//!
//! Each seed builds a graph of its own. `SEED=n` replays one, and `SEEDS=n` runs that many.

use crate::*;
use fastrand::Rng;
use futures::StreamExt;
use kube::core::Selector;
use kube_lockfree::{
    Derived, DerivedEvent, Error, FeedEvent, Inputs, ObjectKey,
    table::{self, Table},
};
use std::collections::BTreeMap;

const NAMESPACES: [&str; 2] = ["ns", "other"];
const NAMES: u32 = 5;

type Node = Derived<ObjectKey, u32>;
type Rows = BTreeMap<ObjectKey, u32>;

fn key(number: u32) -> ObjectKey {
    ObjectKey::new(NAMESPACES[number as usize % 2], &format!("n{}", number / 2 % NAMES))
}

fn number(map: &ConfigMap) -> u32 {
    map.data.as_ref().unwrap()["value"].parse().unwrap()
}

/// Order matters to it, and it is small, so that equal results are common.
fn digest(numbers: impl IntoIterator<Item = u32>) -> u32 {
    numbers.into_iter().fold(1, |digest, number| (digest * 3 + number) % 11)
}

/// How a node is made from earlier nodes, or from one of the two caches.
#[derive(Clone, Copy, Debug)]
enum Shape {
    OfCache(usize),
    /// Each row gets the cache's object that its value names.
    Get(usize, usize),
    /// Each row lists the cache's objects that have its parity, across namespaces or in its own.
    List(usize, usize, bool),
    /// Each row gets the other node's row that its value names.
    Join(usize, usize),
    /// Each row finds the other node's rows that have its parity, by an index.
    Group(usize, usize),
    /// Each row claims up to two keys.
    Spread(usize),
    Merge(usize, usize),
    /// Each row adds a single value that is made from the whole of the other node, and from a plain table.
    Total(usize, usize),
}

fn spread(value: u32) -> impl Iterator<Item = (ObjectKey, u32)> {
    (0..value % 3).map(move |step| (key(value + step), value + step))
}

impl Shape {
    fn random(random: &mut Rng, earlier: usize) -> Self {
        let [one, other] = [(); 2].map(|()| earlier - 1 - random.usize(..earlier.min(3)));
        match random.u8(..7) {
            0 => Self::Get(one, random.usize(..2)),
            1 => Self::List(one, random.usize(..2), random.bool()),
            2 => Self::Join(one, other),
            3 => Self::Group(one, other),
            4 => Self::Spread(one),
            5 => Self::Merge(one, other),
            _ => Self::Total(one, other),
        }
    }

    fn build(self, nodes: &[Node], caches: &[Cache<ConfigMap>; 2], offset: &Arc<Table<(), u32>>) -> Node {
        type Read = Box<dyn Fn(&Inputs, &ObjectKey, u32) -> Result<Option<u32>, Error> + Send>;
        let name = format!("{} {self:?}", nodes.len());
        let (source, read): (usize, Read) = match self {
            Self::OfCache(cache) => {
                return Derived::map(name, &caches[cache], |_, _, map| Ok(Some(number(map))));
            }
            Self::Spread(source) => {
                return Derived::flat_map(name, &nodes[source], |_, _, value| Ok(spread(*value)));
            }
            Self::Merge(one, other) => return Derived::merge(name, [&nodes[one], &nodes[other]]),
            Self::Get(source, cache) => {
                let cache = caches[cache].clone();
                let read = move |inputs: &Inputs, _: &ObjectKey, value: u32| {
                    let key = key(value);
                    inputs.get_part(&cache, key.as_key_ref().namespace, key.as_key_ref().name, number)
                };
                (source, Box::new(read))
            }
            Self::List(source, cache, is_wide) => {
                let cache = caches[cache].clone();
                let read = move |inputs: &Inputs, key: &ObjectKey, value: u32| {
                    let query = Query::all()
                        .matching(Selector::from_iter([("parity".into(), (value % 2).to_string())]));
                    let query = if is_wide { query } else { query.in_namespace(key.as_key_ref().namespace) };
                    Ok(Some(digest(inputs.list_parts(&cache, &query, number)?)))
                };
                (source, Box::new(read))
            }
            Self::Join(source, other) => {
                let other = nodes[other].clone();
                (
                    source,
                    Box::new(move |inputs, _, value| Ok(inputs.get_row(&other, &key(value))?.map(|it| *it))),
                )
            }
            Self::Group(source, other) => {
                let (by_parity, other) = (nodes[other].add_index(|value| [value % 2]), nodes[other].clone());
                let read = move |inputs: &Inputs, _: &ObjectKey, value: u32| {
                    let query = table::Query::all().indexed(&by_parity, value % 2);
                    Ok(Some(digest(
                        inputs.list_row_parts(&other, &query, |it| it / 4)?.into_iter().map(|it| it.1),
                    )))
                };
                (source, Box::new(read))
            }
            Self::Total(source, other) => {
                let (other, offset) = (nodes[other].clone(), Arc::clone(offset));
                let total = Derived::single("total", move |inputs| {
                    let values =
                        inputs.list_rows(&other, &table::Query::all())?.into_iter().map(|(_, value)| *value);
                    Ok(digest(values.chain(inputs.get_row(&offset, &())?)))
                });
                (
                    source,
                    Box::new(move |inputs, _, value| {
                        Ok(inputs.get_row(&total, &())?.map(|it| digest([value, *it])))
                    }),
                )
            }
        };
        Derived::map(name, &nodes[source], move |inputs, key, value| read(inputs, key, *value))
    }

    fn computed_afresh(self, nodes: &[Rows], servers: &[Rows; 2], offset: Option<u32>) -> Rows {
        let map = |source: usize, function: &dyn Fn(&ObjectKey, u32) -> Option<u32>| {
            nodes[source]
                .iter()
                .filter_map(|(key, value)| Some((key.clone(), function(key, *value)?)))
                .collect()
        };
        // Of equal keys, the last stays.
        let first_wins = |rows: Vec<(ObjectKey, u32)>| rows.into_iter().rev().collect();
        match self {
            Self::OfCache(cache) => servers[cache].clone(),
            Self::Get(source, cache) => map(source, &|_, value| servers[cache].get(&key(value)).copied()),
            Self::List(source, cache, is_wide) => map(source, &|own, value| {
                let is_near =
                    |key: &ObjectKey| is_wide || key.as_key_ref().namespace == own.as_key_ref().namespace;
                let listed = servers[cache].iter().filter(|(key, it)| is_near(key) && *it % 2 == value % 2);
                Some(digest(listed.map(|(_, it)| *it)))
            }),
            Self::Join(source, other) => map(source, &|_, value| nodes[other].get(&key(value)).copied()),
            Self::Group(source, other) => map(source, &|_, value| {
                Some(digest(nodes[other].values().filter(|it| *it % 2 == value % 2).map(|it| it / 4)))
            }),
            Self::Spread(source) => first_wins(nodes[source].values().copied().flat_map(spread).collect()),
            Self::Merge(one, other) => {
                first_wins(nodes[one].clone().into_iter().chain(nodes[other].clone()).collect())
            }
            Self::Total(source, other) => map(source, &|_, value| {
                Some(digest([value, digest(nodes[other].values().copied().chain(offset))]))
            }),
        }
    }
}

fn plain(rows: table::TableSnapshot<ObjectKey, Arc<u32>>) -> Rows {
    rows.into_iter().map(|(key, value)| (key, *value)).collect()
}

fn replay(events: &mut BoxSource<DerivedEvent<ObjectKey, u32>, Error>, replica: &mut Rows) {
    while let Some(event) = events.next().now_or_never() {
        match event.expect("the collection goes on") {
            Ok(FeedEvent::Initial(rows) | FeedEvent::Resync(rows)) => *replica = plain(rows),
            Ok(FeedEvent::Change(change)) => {
                assert_ne!(change.old_value(), change.new_value());
                assert_eq!(replica.remove(change.key()), change.old_value().map(|value| **value));
                replica.extend(change.new_value().map(|value| (change.key().clone(), **value)));
            }
            Err(error) => assert_ne!(error.kind(), ErrorKind::Stopped),
        }
    }
}

fn disturb(random: &mut Rng, server: &FakeServer, stored: &mut Rows, cache: &Cache<ConfigMap>) {
    let key = key(random.u32(..));
    match random.u8(..24) {
        0..3 if stored.remove(&key).is_some() => server.delete(&[&key.to_string()]),
        3 => cache.relist(),
        4 => {
            server.each_watch(Connection::reset);
            server.compact();
        }
        5 => refuse(server, NAMESPACES[random.usize(..2)], 403),
        6 => {
            let answer = random.choice([Answer::Status(403), Answer::Hang, Answer::Unreachable]).unwrap();
            server.answer(move |_| answer.clone());
            server.each_watch(Connection::close);
        }
        7..10 => server.mend(),
        10 if stored.contains_key(&key) => drop(server.put(&key.to_string(), bad())),
        _ => {
            let value = stored.get(&key).copied().filter(|_| random.bool()).unwrap_or(random.u32(..20));
            store(server, &key, value);
            stored.insert(key, value);
        }
    }
}

fn store(server: &FakeServer, key: &ObjectKey, value: u32) {
    server.put(&key.to_string(), labelled(good(&value.to_string()), "parity", &(value % 2).to_string()));
}

/// Returns how many rows it compared, and how often it saw a row fail.
async fn history(seed: u64) -> [usize; 2] {
    let mut random = Rng::with_seed(seed);
    let (servers, mut stored, offset) =
        (<[FakeServer; 2]>::default(), <[Rows; 2]>::default(), Arc::new(Table::new()));
    let caches = servers.each_ref().map(|server| {
        let builder = Cache::builder().lag_limit(random.choice([2, 1000]).unwrap());
        let watch =
            |builder: CacheBuilder<_>, namespace| builder.watch(within(server, namespace), Config::default());
        if random.bool() {
            NAMESPACES.into_iter().fold(builder, watch)
        } else {
            builder.watch(Api::all(server.client()), Config::default())
        }
        .build()
    });
    let (mut shapes, mut nodes, mut replicas, mut seen) =
        (Vec::<Shape>::new(), Vec::new(), Vec::new(), [0; 2]);
    for _ in 0..3 {
        for _ in 0..50 {
            // Nodes are added all through the history, so that some start in the middle of a fault.
            if nodes.len() < 10 && random.u8(..6) == 0 {
                let shape = if nodes.len() < 2 {
                    Shape::OfCache(nodes.len())
                } else {
                    Shape::random(&mut random, nodes.len())
                };
                let node = shape.build(&nodes, &caches, &offset);
                replicas.push((node.subscribe(), Rows::new()));
                nodes.push(node);
                shapes.push(shape);
            }
            let at = random.usize(..2);
            disturb(&mut random, &servers[at], &mut stored[at], &caches[at]);
            match random.u8(..16) {
                0 => offset.apply([((), random.choice([None, Some(1), Some(2)]).unwrap())]),
                1 => pass(20).await,
                2..5 => sleep(Duration::from_millis(1)).await,
                5..10 => tokio::task::yield_now().await,
                _ => {}
            }
            seen[1] += nodes.iter().map(|node| node.failures().len()).sum::<usize>();
        }

        for (server, stored) in servers.iter().zip(&stored) {
            server.mend();
            // Only those, as writing the others again could cover up an update that was lost.
            let is_bad =
                |key: &ObjectKey| server.get(&key.to_string()).is_some_and(|it| it["data"].is_null());
            stored.iter().filter(|(key, _)| is_bad(key)).for_each(|(key, value)| store(server, key, *value));
        }
        pass(120).await;
        let mut expected: Vec<Rows> = Vec::new();
        for ((shape, node), (events, replica)) in shapes.iter().zip(&nodes).zip(&mut replicas) {
            let rows = shape.computed_afresh(&expected, &stored, offset.get(&()));
            assert_eq!(plain(node.snapshot()), rows, "SEED={seed}: {node} in {shapes:?}");
            replay(events, replica);
            assert_eq!(*replica, rows, "SEED={seed}: the subscriber of {node}");
            assert_eq!(node.failures(), [], "SEED={seed}");
            assert!(node.health().is_ready(), "SEED={seed}: {}", node.health());
            seen[0] += rows.len();
            expected.push(rows);
        }
    }
    seen
}

#[test]
fn at_rest_each_collection_and_its_subscriber_equal_a_computation_from_scratch() {
    let run = |seed: u64| {
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        runtime.block_on(history(seed))
    };
    if let Ok(seed) = std::env::var("SEED") {
        run(seed.parse().unwrap());
        return;
    }
    let seeds: usize = std::env::var("SEEDS").map_or(40, |seeds| seeds.parse().unwrap());
    let [rows, failures] =
        (0..seeds as u64).map(run).fold([0; 2], |sums, seen| [sums[0] + seen[0], sums[1] + seen[1]]);
    assert!(rows > 50 * seeds, "only {rows} rows were compared");
    assert!(failures > 50 * seeds, "only {failures} failures were seen");
}
