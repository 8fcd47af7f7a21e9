//! Every state that chains and diamonds of derived collections publish, against a computation from scratch.
//!
//! The roots are two mirrors and a table. Each of their states is kept with the *truth*, which differs from the rows
//! wherever those have an error or their watch has lapsed. A published state names the editions that it follows from,
//! and each answer that it gives must be the one that follows from the truth at those editions.
//!
//! Each seed builds a graph of its own, and polls the tasks in an order of its own. `SEEDS=n` runs that many.

use crate::{
    manual::{Manual, ON_ROUND},
    mirror::{Numbers, error},
    shapes::{NAMES, NAMESPACES, Node, Roots, Rows, Shape, key, plain},
};
use fastrand::Rng;
use kube_lockfree_core::{
    ErrorKind, ObjectKey, Query, WatchId,
    coverage::WatchChange,
    table::{TableSnapshot, TermSpace},
};
use std::{cell::RefCell, collections::BTreeMap, rc::Rc, sync::Arc};

#[derive(Clone, Copy, PartialEq)]
enum Watch {
    None,
    Unlisted(WatchId),
    Working(WatchId),
    Lapsed(WatchId),
}

/// A mirror's state, and what the server held at that time as far as the mirror has ever listed it.
type Moment = (TableSnapshot<ObjectKey, Arc<u32>, u32>, Rows);

struct World {
    seed: u64,
    random: Rng,
    roots: Roots<Numbers>,
    watches: [[Watch; 2]; 2],
    truths: [Rows; 2],
    moments: [BTreeMap<u64, Moment>; 2],
    offsets: BTreeMap<u64, Option<u32>>,
    shapes: Vec<Shape>,
    nodes: Vec<Node<Manual>>,
    /// The last basis of each node.
    bases: BTreeMap<(usize, TermSpace), u64>,
    /// How many more changes are made between two rounds of one poll.
    interruptions: usize,
    /// How many answers were values, and how many errors.
    seen: [usize; 2],
}

fn in_namespace(key: &ObjectKey, namespace: &str) -> bool {
    key.as_key_ref().namespace == namespace
}

impl World {
    fn note_moments(&mut self) {
        for (at, cache) in self.roots.caches.iter().enumerate() {
            let state = cache.table.snapshot();
            // What the server does behind a lapsed watch makes no new edition, and the latest truth is as good as any.
            self.moments[at].insert(state.edition(), (state, self.truths[at].clone()));
        }
        self.offsets.insert(self.roots.offset.snapshot().edition(), self.roots.offset.get(&()));
    }

    /// Brings the rows of a namespace in line with the truth, in one commit.
    fn list(&mut self, cache: usize, namespace: &str, watch: WatchId, change: WatchChange) {
        self.roots.caches[cache].commit(|commit| {
            for key in (0..2 * NAMES).map(key).filter(|key| in_namespace(key, namespace)) {
                commit.set(key.clone(), self.truths[cache].get(&key).copied().map(Arc::new));
            }
            commit.change_watch(watch, change);
        });
    }

    fn disturb(&mut self) {
        let (cache, number) = (self.random.usize(..2), self.random.u32(..));
        let (key, at) = (key(number), number as usize % 2);
        let (numbers, namespace) = (self.roots.caches[cache].clone(), NAMESPACES[at]);
        let value = Some(self.random.u32(..20)).filter(|_| self.random.u8(..6) > 0);
        let mut set_truth = |value: Option<u32>| match value {
            Some(value) => self.truths[cache].insert(key.clone(), value),
            None => self.truths[cache].remove(&key),
        };
        match (self.watches[cache][at], self.random.u8(..32)) {
            (_, 0) => self.roots.offset.apply([((), value)]),
            (Watch::None, _) => {
                self.watches[cache][at] = Watch::Unlisted(numbers.add_watch(Some(namespace), ""))
            }
            (Watch::Unlisted(id) | Watch::Working(id) | Watch::Lapsed(id), 1) => {
                self.truths[cache].retain(|key, _| !in_namespace(key, namespace));
                self.list(cache, namespace, id, WatchChange::Removed);
                self.watches[cache][at] = Watch::None;
            }
            (Watch::Unlisted(id), 2..10) => {
                numbers.table.change_watch(id, WatchChange::Lapsed(error(ErrorKind::Forbidden)))
            }
            (Watch::Working(id), 2) => {
                numbers.table.change_watch(id, WatchChange::Lapsed(error(ErrorKind::Forbidden)));
                self.watches[cache][at] = Watch::Lapsed(id);
            }
            (Watch::Working(_), 3..5) => {
                set_truth(value);
                numbers.spoil(&key);
            }
            (Watch::Working(_), 8..) => {
                set_truth(value);
                numbers.commit(|commit| commit.set(key.clone(), value.map(Arc::new)));
            }
            // A row that no list has ever shown claims no key, so the truth changes only those that the mirror has.
            (Watch::Lapsed(_), 16..) if numbers.table.get(&key).is_some() => _ = set_truth(value),
            (Watch::Unlisted(id) | Watch::Working(id) | Watch::Lapsed(id), _) => {
                set_truth(value);
                self.list(cache, namespace, id, WatchChange::Working);
                self.watches[cache][at] = Watch::Working(id);
            }
        }
        self.note_moments();
    }

    /// Checks the state that a node shows now.
    fn check(&mut self, at: usize) {
        let (state, context) =
            (self.nodes[at].snapshot(), format!("seed {}, node {at} of {:?}", self.seed, self.shapes));
        let basis = BTreeMap::from_iter(state.basis().unwrap().iter().copied());
        for (root, edition) in &basis {
            assert!(self.bases.insert((at, *root), *edition) <= Some(*edition), "it went back: {context}");
        }
        // A root that is not in the basis has not been read, so any state of it will do.
        let edition = |root: TermSpace| basis.get(&root).copied().unwrap_or(0);
        let moments =
            [0, 1].map(|cache| &self.moments[cache][&edition(self.roots.caches[cache].table.term_space())]);
        let (truths, offset) =
            (moments.map(|it| it.1.clone()), self.offsets[&edition(self.roots.offset.term_space())]);
        let mut expected: Vec<Rows> = Vec::new();
        for shape in &self.shapes[..=at] {
            expected.push(shape.computed_afresh(&expected, &truths, offset));
        }
        let expected = expected.pop().unwrap();
        for key in (0..2 * NAMES).map(key) {
            let answer = state.try_get(&key).map(|row| row.map(|value| **value));
            if let Ok(value) = answer {
                assert_eq!(value, expected.get(&key).copied(), "{key}: {context}");
            }
            if let Shape::OfCache(cache) = self.shapes[at] {
                let of_cache = moments[cache].0.try_get(&key);
                assert_eq!(
                    answer.as_ref().err().map(|it| it.kind()),
                    of_cache.err().map(|it| it.kind()),
                    "{key}: {context}"
                );
            }
            self.seen[usize::from(answer.is_err())] += 1;
        }
        if let Ok(rows) = state.try_select(&Query::all()) {
            assert_eq!(
                Rows::from_iter(rows.into_iter().map(|(key, value)| (key, *value))),
                expected,
                "{context}"
            );
        }
    }

    fn mend(&mut self) {
        for (cache, at) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
            let id = match self.watches[cache][at] {
                Watch::None => self.roots.caches[cache].add_watch(Some(NAMESPACES[at]), ""),
                Watch::Unlisted(id) | Watch::Working(id) | Watch::Lapsed(id) => id,
            };
            self.note_moments();
            // Only where it is needed, as writing the other rows again could cover up an update that was lost.
            if self.roots.caches[cache]
                .table
                .snapshot()
                .try_select(&Query::all().in_namespace(NAMESPACES[at]))
                .is_err()
            {
                self.list(cache, NAMESPACES[at], id, WatchChange::Working);
            }
            self.watches[cache][at] = Watch::Working(id);
            self.note_moments();
        }
    }
}

fn history(seed: u64) -> [usize; 2] {
    let mut random = Rng::with_seed(seed);
    let roots = Roots {
        caches: [(); 2].map(|()| Numbers::new(random.choice([1, 1000]).unwrap())),
        offset: Arc::default(),
        number: |number| *number,
        with_parity: |parity| Query::all().filter(parity, |parity, number| number % 2 == *parity),
    };
    let world = Rc::new(RefCell::new(World {
        seed,
        random: random.fork(),
        roots,
        watches: [[Watch::None; 2]; 2],
        truths: Default::default(),
        moments: Default::default(),
        offsets: BTreeMap::new(),
        shapes: Vec::new(),
        nodes: Vec::new(),
        bases: BTreeMap::new(),
        interruptions: 0,
        seen: [0; 2],
    }));
    world.borrow_mut().note_moments();
    let observer = Rc::clone(&world);
    ON_ROUND.set(Some(Rc::new(move |name| {
        let world = &mut *observer.borrow_mut();
        if let Some((at, _)) = name.split_once(' ') {
            world.check(at.parse().unwrap());
        }
        if world.interruptions > 0 {
            world.interruptions -= 1;
            world.disturb();
        }
    })));
    for _ in 0..3 {
        for _ in 0..60 {
            {
                let world = &mut *world.borrow_mut();
                // Nodes are added all through the history, so that some start in the middle of a fault.
                if world.nodes.len() < 10 && random.u8(..6) == 0 {
                    world.shapes.push(Shape::random(&mut random, world.nodes.len()));
                    let node = world.shapes[world.nodes.len()].build(&world.nodes, &world.roots);
                    world.nodes.push(node);
                }
                world.interruptions = random.usize(..2);
                world.disturb();
            }
            for _ in 0..random.u8(..12) {
                random.choice(Manual::woken()).into_iter().for_each(Manual::poll);
            }
        }
        world.borrow_mut().interruptions = 0;
        world.borrow_mut().mend();
        Manual::settle();
        let world = &mut *world.borrow_mut();
        let mut expected: Vec<Rows> = Vec::new();
        for (shape, node) in world.shapes.iter().zip(&world.nodes) {
            expected.push(shape.computed_afresh(&expected, &world.truths, world.roots.offset.get(&())));
            assert_eq!(
                Some(&plain(node.snapshot())),
                expected.last(),
                "seed {seed}: {node} of {:?}",
                world.shapes
            );
            assert_eq!(node.snapshot().try_select(&Query::all()).err(), None, "seed {seed}: {node}");
            assert_eq!((node.snapshot().errors().len(), node.failures()), (0, vec![]), "seed {seed}: {node}");
        }
    }
    ON_ROUND.set(None);
    let seen = world.borrow().seen;
    drop(world);
    Manual::settle();
    seen
}

#[test]
fn each_published_state_follows_from_one_state_of_each_root_and_never_guesses() {
    let seeds: usize = std::env::var("SEEDS").map_or(60, |seeds| seeds.parse().unwrap());
    let [values, errors] =
        (0..seeds as u64).map(history).fold([0; 2], |sums, seen| [sums[0] + seen[0], sums[1] + seen[1]]);
    assert!(
        values > 1000 * seeds && errors > 500 * seeds,
        "only {values} values and {errors} errors were seen"
    );
}
