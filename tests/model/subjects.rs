//! The operations of each structure, done for real and on std's collections.

use kube_lockfree_core::*;
use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Debug,
    hash::{BuildHasher, Hash, Hasher},
};

/// Keeps only the bits of a mask, to force items to share paths, tags or whole hashes.
#[derive(Clone, Copy, Debug)]
pub struct Masked(pub u64);

pub struct MaskedHasher(std::hash::DefaultHasher, u64);

impl BuildHasher for Masked {
    type Hasher = MaskedHasher;

    fn build_hasher(&self) -> MaskedHasher {
        MaskedHasher(std::hash::DefaultHasher::new(), self.0)
    }
}

impl Hasher for MaskedHasher {
    fn write(&mut self, bytes: &[u8]) {
        self.0.write(bytes);
    }

    fn finish(&self) -> u64 {
        self.0.finish() & self.1
    }
}

/// An operation: a selector of what to do, and some small numbers to do it with.
#[derive(Clone, Debug)]
pub struct Op {
    pub which: u8,
    pub a: u8,
    pub b: u8,
    pub many: Vec<u8>,
}

/// Whatever an operation answered, flattened to numbers.
pub type Answer = Vec<u8>;

pub type Unread = Box<dyn FnOnce() -> Answer + Send>;

pub trait Subject: Send + Sync + 'static {
    type Model: Clone + Debug + Default + Hash + Eq + Send + Sync;

    fn with(hasher: Masked) -> Self;
    fn real(&self, op: &Op) -> Answer;
    fn model(model: &mut Self::Model, op: &Op) -> Answer;

    /// If `op` takes a snapshot, that alone. The result reads it.
    fn snapshot_for(&self, _: &Op) -> Option<Unread> {
        None
    }
}

fn sorted(items: impl IntoIterator<Item = u8>) -> Answer {
    let mut items = Vec::from_iter(items);
    items.sort_unstable();
    items
}

pub fn sorted_pairs(pairs: impl IntoIterator<Item = (u8, u8)>) -> Answer {
    let mut pairs = Vec::from_iter(pairs.into_iter().map(<[u8; 2]>::from));
    pairs.sort_unstable();
    pairs.concat()
}

fn size(len: usize, is_empty: bool) -> Answer {
    [&len.to_le_bytes()[..], &[is_empty.into()]].concat()
}

fn bump(value: Option<&u8>) -> Option<u8> {
    Some(value.map_or(1, |value| value.wrapping_add(1))).filter(|next| next % 3 != 0)
}

impl Subject for SnapshotMap<u8, u8, Masked> {
    type Model = BTreeMap<u8, u8>;

    fn with(hasher: Masked) -> Self {
        Self::with_hasher(hasher)
    }

    fn real(&self, Op { which, a, b, many }: &Op) -> Answer {
        match which % 9 {
            0 => Vec::from_iter(self.insert(*a, *b)),
            1 => Vec::from_iter(self.remove(a)),
            2 => Vec::from_iter(self.get(a)),
            3 => vec![self.contains_key(a).into()],
            4 => Vec::from_iter(self.update(*a, bump).and_then(|change| change.new_value().copied())),
            5 => size(self.len(), false),
            6 => sorted_pairs(self.snapshot()),
            kind => {
                let mut batch = Batch::new();
                for key in many {
                    if kind == 7 {
                        batch.insert(*key, *b)
                    } else {
                        batch.remove(*key)
                    };
                }
                self.apply(batch);
                Vec::new()
            }
        }
    }

    fn snapshot_for(&self, op: &Op) -> Option<Unread> {
        let map = (op.which % 9 == 6).then(|| self.snapshot())?;
        Some(Box::new(|| sorted_pairs(map)))
    }

    fn model(map: &mut Self::Model, Op { which, a, b, many }: &Op) -> Answer {
        match which % 9 {
            0 => return Vec::from_iter(map.insert(*a, *b)),
            1 => return Vec::from_iter(map.remove(a)),
            2 => return Vec::from_iter(map.get(a).copied()),
            3 => return vec![map.contains_key(a).into()],
            4 => {
                let next = bump(map.remove(a).as_ref());
                map.extend(next.map(|next| (*a, next)));
                return Vec::from_iter(next);
            }
            5 => return size(map.len(), false),
            6 => return sorted_pairs(map.clone()),
            7 => map.extend(many.iter().map(|key| (*key, *b))),
            _ => map.retain(|key, _| !many.contains(key)),
        }
        Vec::new()
    }
}

impl Subject for SnapshotSet<u8, Masked> {
    type Model = BTreeSet<u8>;

    fn with(hasher: Masked) -> Self {
        Self::with_hasher(hasher)
    }

    fn real(&self, Op { which, a, many, .. }: &Op) -> Answer {
        match which % 7 {
            0 => return vec![self.insert(*a).into()],
            1 => return vec![self.remove(a).into()],
            2 => return vec![self.contains(a).into()],
            3 => return vec![self.is_empty().into()],
            4 => return sorted(self.snapshot().iter().copied()),
            5 => self.apply(many.iter().copied().map(SetChange::Insert)),
            _ => self.apply(many.iter().copied().map(SetChange::Remove)),
        }
        Vec::new()
    }

    fn model(set: &mut Self::Model, Op { which, a, many, .. }: &Op) -> Answer {
        match which % 7 {
            0 => return vec![set.insert(*a).into()],
            1 => return vec![set.remove(a).into()],
            2 => return vec![set.contains(a).into()],
            3 => return vec![set.is_empty().into()],
            4 => return sorted(set.clone()),
            5 => set.extend(many),
            _ => set.retain(|item| !many.contains(item)),
        }
        Vec::new()
    }
}

fn all_of(index: &RefSnapshot<u8, u8, Masked>) -> Answer {
    let forward = index.iter().map(|(owner, target)| (*owner, *target));
    let backward = index.targets().flat_map(|t| index.owners_of(t).into_iter().map(|owner| (owner, *t)));
    let keys = [sorted(index.owners().copied()), sorted(index.targets().copied())].concat();
    [sorted_pairs(forward), sorted_pairs(backward), keys, size(index.len(), index.is_empty())].concat()
}

impl Subject for RefIndex<u8, u8, Masked> {
    type Model = BTreeSet<(u8, u8)>;

    fn with(hasher: Masked) -> Self {
        Self::with_hasher(hasher)
    }

    fn real(&self, Op { which, a, b, many }: &Op) -> Answer {
        match which % 10 {
            0 | 1 => vec![self.replace(*a, many.iter().copied()).into()],
            2 => vec![self.insert(*a, *b).into()],
            3 => vec![self.remove(a, b).into()],
            4 => sorted(self.remove_owner(a)),
            5 => sorted(self.remove_target(b)),
            6 => sorted(self.targets_of(a)),
            7 => sorted(self.owners_of(b)),
            _ => all_of(&self.snapshot()),
        }
    }

    fn snapshot_for(&self, op: &Op) -> Option<Unread> {
        let index = (op.which % 10 >= 8).then(|| self.snapshot())?;
        Some(Box::new(move || all_of(&index)))
    }

    fn model(edges: &mut Self::Model, Op { which, a, b, many }: &Op) -> Answer {
        let before = edges.clone();
        let targets = sorted(before.iter().filter(|edge| edge.0 == *a).map(|edge| edge.1));
        let owners = sorted(before.iter().filter(|edge| edge.1 == *b).map(|edge| edge.0));
        match which % 10 {
            0 | 1 => {
                edges.retain(|edge| edge.0 != *a);
                edges.extend(many.iter().map(|target| (*a, *target)));
                vec![(*edges != before).into()]
            }
            2 => vec![edges.insert((*a, *b)).into()],
            3 => vec![edges.remove(&(*a, *b)).into()],
            4 => edges.extract_if(.., |edge| edge.0 == *a).map(|edge| edge.1).collect(),
            5 => edges.extract_if(.., |edge| edge.1 == *b).map(|edge| edge.0).collect(),
            6 => targets,
            7 => owners,
            _ => {
                let (owners, targets): (BTreeSet<u8>, BTreeSet<u8>) = before.iter().copied().unzip();
                let all = sorted_pairs(before);
                [all.clone(), all, sorted(owners), sorted(targets), size(edges.len(), edges.is_empty())]
                    .concat()
            }
        }
    }
}

/// Some versions are not orderable, so that entries are replaced as well as advanced in place.
fn version_text(version: u8) -> String {
    if version % 5 == 4 { format!("token-{version}") } else { (u32::from(version) + 1).to_string() }
}

impl Subject for ResourceVersionMap<Masked> {
    type Model = BTreeMap<u8, (u8, u8)>;

    fn with(hasher: Masked) -> Self {
        Self::with_hasher(hasher)
    }

    fn real(&self, Op { which, a, b, many }: &Op) -> Answer {
        let (scope, name, uid) = (Scope::new("", "Pod"), (a / 2).to_string(), (many.len() % 2).to_string());
        let (key, version) = (scope.key("ns", &name), version_text(b.wrapping_add(which / 32)));
        match which % 6 {
            0 => vec![self.observe_delete(key, &uid).into()],
            1 => self.get(key).map(|version| version.to_string().into_bytes()).unwrap_or_default(),
            2 => vec![self.relist(&scope).observe(key, &uid, &version) as u8],
            _ => vec![self.observe(key, &uid, &version) as u8],
        }
    }

    fn model(map: &mut Self::Model, Op { which, a, b, many }: &Op) -> Answer {
        let (key, uid, version) = (a / 2, (many.len() % 2) as u8, b.wrapping_add(which / 32));
        let held = map.get(&key).copied();
        let observation = match (which % 6, held) {
            (0, _) => {
                return vec![(held.is_some_and(|held| held.0 == uid) && map.remove(&key).is_some()).into()];
            }
            (1, _) => return held.map(|held| version_text(held.1).into_bytes()).unwrap_or_default(),
            (_, None) => Observation::New,
            (_, Some(held)) if held == (uid, version) => Observation::Duplicate,
            (3.., Some((_, last))) if version < last && version % 5 != 4 && last % 5 != 4 => {
                Observation::Stale
            }
            (_, Some((last_uid, _))) if last_uid == uid => Observation::Changed,
            _ => Observation::Recreated,
        };
        if observation.is_news() {
            map.insert(key, (uid, version));
        }
        vec![observation as u8]
    }
}
