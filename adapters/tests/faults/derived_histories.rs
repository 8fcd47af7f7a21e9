//! Chains and diamonds of derived collections, over seeded histories with relists and refusals.
//!
//! Each seed builds a graph of its own. `SEED=n` replays one, and `SEEDS=n` runs that many.

use crate::{
    shapes::{NAMESPACES, Node, Roots, Rows, Shape, key, plain},
    *,
};
use fastrand::Rng;
use futures::StreamExt;
use kube::core::Selector;
use kube_lockfree::{DerivedEvent, Error, FeedEvent, ObjectKey, Tokio, table::Table};

fn number(map: &ConfigMap) -> u32 {
    map.data.as_ref().unwrap()["value"].parse().unwrap()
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

fn disturb(random: &mut Rng, server: &Cluster, stored: &mut Rows, cache: &Cache<ConfigMap>) {
    let key = key(random.u32(..));
    match random.u8(..24) {
        0..3 if stored.remove(&key).is_some() => server.remove(&[&key.to_string()]),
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

fn store(server: &Cluster, key: &ObjectKey, value: u32) {
    server.put(&key.to_string(), labelled(good(&value.to_string()), "parity", &(value % 2).to_string()));
}

/// Returns how many rows it compared, and how often it saw a row fail.
async fn history(seed: u64) -> [usize; 2] {
    let mut random = Rng::with_seed(seed);
    let (servers, mut stored, offset) =
        (<[Cluster; 2]>::default(), <[Rows; 2]>::default(), Arc::new(Table::new()));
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
    let with_parity =
        |parity: u32| Query::all().matching(Selector::from_iter([("parity".into(), parity.to_string())]));
    let roots = Roots { caches: caches.clone(), offset: Arc::clone(&offset), number, with_parity };
    let (mut shapes, mut nodes, mut replicas, mut seen) =
        (Vec::<Shape>::new(), Vec::new(), Vec::new(), [0; 2]);
    for _ in 0..3 {
        for _ in 0..50 {
            // Nodes are added all through the history, so that some start in the middle of a fault.
            if nodes.len() < 10 && random.u8(..6) == 0 {
                let shape = Shape::random(&mut random, nodes.len());
                let node: Node<Tokio> = shape.build(&nodes, &roots);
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
            let is_bad = |key: &ObjectKey| {
                server
                    .get::<Raw>(key.as_key_ref().namespace, key.as_key_ref().name)
                    .is_some_and(|it| it.data.is_none())
            };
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

/// A ConfigMap that deserializes however bad it is.
#[derive(kube::Resource, serde::Deserialize)]
#[resource(inherit = ConfigMap)]
struct Raw {
    metadata: kube::core::ObjectMeta,
    data: Option<Value>,
}
