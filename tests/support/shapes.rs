//! Random chains and diamonds of derived collections, and what each must hold if it is computed from scratch.

use fastrand::Rng;
use kube_lockfree_core::{
    Collection, Error, Inputs, ObjectKey, Query,
    collection::PartOf,
    derived::Derived,
    runtime::Runtime,
    table::{Table, TableSnapshot},
};
use std::{collections::BTreeMap, sync::Arc};

pub const NAMESPACES: [&str; 2] = ["ns", "other"];
pub const NAMES: u32 = 5;

pub type Node<R> = Derived<ObjectKey, u32, R>;
pub type Rows = BTreeMap<ObjectKey, u32>;

pub fn key(number: u32) -> ObjectKey {
    ObjectKey::new(NAMESPACES[number as usize % 2], &format!("n{}", number / 2 % NAMES))
}

/// Order matters to it, and it is small, so that equal results are common.
fn digest(numbers: impl IntoIterator<Item = u32>) -> u32 {
    numbers.into_iter().fold(1, |digest, number| (digest * 3 + number) % 11)
}

/// What the nodes are derived from.
pub struct Roots<C: Collection> {
    pub caches: [C; 2],
    pub offset: Arc<Table<(), u32>>,
    pub number: fn(&C::Value) -> u32,
    pub with_parity: fn(u32) -> Query<C::Value>,
}

/// How a node is made from earlier nodes, or from one of the two caches.
#[derive(Clone, Copy, Debug)]
pub enum Shape {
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
    pub fn random(random: &mut Rng, earlier: usize) -> Self {
        if earlier < 2 {
            return Self::OfCache(earlier);
        }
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

    pub fn build<C: Collection<Key = ObjectKey, Item<u32> = u32> + Clone + 'static, R: Runtime>(
        self,
        nodes: &[Node<R>],
        roots: &Roots<C>,
    ) -> Node<R> {
        let Roots { ref caches, ref offset, number, with_parity } = *roots;
        type Read = Box<dyn Fn(&Inputs, &ObjectKey, u32) -> Result<Option<u32>, Error> + Send>;
        let name = format!("{} {self:?}", nodes.len());
        let (source, read): (usize, Read) = match self {
            Self::OfCache(cache) => {
                return Derived::map(name, &caches[cache], move |_, _, map| Ok(Some(number(map))));
            }
            Self::Spread(source) => {
                return Derived::flat_map(name, &nodes[source], |_, _, value| Ok(spread(*value)));
            }
            Self::Merge(one, other) => return Derived::merge(name, [&nodes[one], &nodes[other]]),
            Self::Get(source, cache) => {
                let cache = caches[cache].clone();
                let read = move |inputs: &Inputs, _: &ObjectKey, value: u32| {
                    let key = key(value);
                    inputs.get(
                        &PartOf::new(&cache, number),
                        key.as_key_ref().namespace,
                        key.as_key_ref().name,
                    )
                };
                (source, Box::new(read))
            }
            Self::List(source, cache, is_wide) => {
                let cache = caches[cache].clone();
                let read = move |inputs: &Inputs, key: &ObjectKey, value: u32| {
                    let query = with_parity(value % 2);
                    let query = if is_wide { query } else { query.in_namespace(key.as_key_ref().namespace) };
                    Ok(Some(digest(inputs.list(&PartOf::new(&cache, number), &query)?)))
                };
                (source, Box::new(read))
            }
            Self::Join(source, other) => {
                let other = nodes[other].clone();
                (
                    source,
                    Box::new(move |inputs, _, value| Ok(inputs.get_by(&other, &key(value))?.map(|it| *it))),
                )
            }
            Self::Group(source, other) => {
                let (by_parity, other) = (nodes[other].add_index(|value| [value % 2]), nodes[other].clone());
                let read = move |inputs: &Inputs, _: &ObjectKey, value: u32| {
                    let query = Query::all().indexed(&by_parity, value % 2);
                    Ok(Some(digest(
                        inputs.list(&other.part(|it| it / 4), &query)?.into_iter().map(|it| it.1),
                    )))
                };
                (source, Box::new(read))
            }
            Self::Total(source, other) => {
                let (other, offset) = (nodes[other].clone(), Arc::clone(offset));
                let total = Derived::<(), u32, R>::single("total", move |inputs| {
                    let values = inputs.list(&other, &Query::all())?.into_iter().map(|(_, value)| *value);
                    Ok(digest(values.chain(inputs.get_by(&offset, &())?)))
                });
                (
                    source,
                    Box::new(move |inputs, _, value| {
                        Ok(inputs.get_by(&total, &())?.map(|it| digest([value, *it])))
                    }),
                )
            }
        };
        Derived::map(name, &nodes[source], move |inputs, key, value| read(inputs, key, *value))
    }

    pub fn computed_afresh(self, nodes: &[Rows], servers: &[Rows; 2], offset: Option<u32>) -> Rows {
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

pub fn plain(rows: TableSnapshot<ObjectKey, Arc<u32>, u32>) -> Rows {
    rows.into_iter().map(|(key, value)| (key, *value)).collect()
}
