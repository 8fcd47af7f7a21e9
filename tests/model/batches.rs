//! Batches that are large enough to build, split and merge whole subtrees, against the same writes one by one.

use crate::properties::{hashers, seeded};
use kube_lockfree_core::{
    runtime::Threads,
    table::{Commit, Query, Table},
    *,
};
use proptest::{collection::vec, prelude::*};
use std::{
    collections::{BTreeMap, BTreeSet},
    iter,
};

type Writes = Vec<(u16, Option<u16>)>;

/// Each batch has a size and a share of removals of its own.
fn batches(largest: usize) -> impl Strategy<Value = Vec<Writes>> {
    let shape = (prop::sample::select(vec![3, 70, largest / 4, largest]), 0..=4_u8, any::<u64>());
    let writes = move |(size, removals, seed): (usize, u8, u64)| {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut write = || (rng.u16(..largest as u16 / 3), (rng.u8(..4) >= removals).then(|| rng.u16(..40)));
        Vec::from_iter((0..size).map(|_| write()))
    };
    vec(shape.prop_map(writes), 1..5)
}

/// Each change as its key, old value and new value.
fn apply(model: &mut BTreeMap<u16, u16>, writes: &Writes) -> Vec<(u16, Option<u16>, Option<u16>)> {
    let change = |&(key, new): &(u16, Option<u16>)| {
        let old = model.remove(&key);
        model.extend(new.map(|new| (key, new)));
        old.or(new).map(|_| (key, old, new))
    };
    writes.iter().filter_map(change).collect()
}

fn changes<S: Clone, C, U: Clone>(subscription: &mut Subscription<S, C, U>) -> impl Iterator<Item = C> {
    iter::from_fn(|| subscription.try_next()).filter_map(|event| match event {
        FeedEvent::Change(change) => Some(change),
        _ => None,
    })
}

#[test]
fn a_batch_that_is_too_large_to_make_in_place_is_made_all_the_same() {
    let (map, set, index) = (SnapshotMap::new(), SnapshotSet::new(), RefIndex::new());
    for keys in [0..1000_u32, 1000..6000] {
        map.apply(Batch::from_iter(keys.clone().map(|key| (key, ()))));
        set.apply(keys.clone().map(SetChange::Insert));
        let mut batch = RefBatch::new();
        keys.clone().for_each(|key| _ = batch.insert(key, key));
        index.apply(batch);
        assert_eq!([map.len(), set.len(), index.len()], [keys.end as usize; 3]);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, ..seeded() })]

    #[test]
    fn a_map_batch_makes_its_changes_in_order_and_spares_snapshots(hasher in hashers(), batches in batches(900)) {
        let (map, mut model) = (SnapshotMap::with_hasher(hasher), BTreeMap::new());
        let mut subscription = map.subscribe();
        for writes in batches {
            let (before, model_before, mut batch) = (map.snapshot(), model.clone(), Batch::new());
            for (key, value) in &writes {
                match value {
                    Some(value) => batch.insert(*key, *value),
                    None => batch.remove(*key),
                };
            }
            map.apply(batch);
            let seen = changes(&mut subscription).map(|it| (*it.key(), it.old_value().copied(), it.new_value().copied()));
            prop_assert_eq!(Vec::from_iter(seen), apply(&mut model, &writes));
            prop_assert_eq!(map.len(), model.len());
            prop_assert!(model.iter().all(|(key, value)| map.get(key) == Some(*value)));
            prop_assert_eq!(BTreeMap::from_iter(before), model_before);
        }
    }

    #[test]
    fn a_ref_batch_equals_its_writes(hasher in hashers(), batches in batches(450)) {
        let (batched, single) = (RefIndex::with_hasher(hasher), RefIndex::new());
        for writes in batches {
            let mut batch = RefBatch::new();
            for (at, (owner, target)) in (0_u16..).zip(writes) {
                let other = at % 40;
                match (target, at % 50) {
                    (Some(target), 0..20) => _ = (batch.insert(owner, target), single.insert(owner, target)),
                    (Some(target), _) => {
                        let targets = [target, other, target];
                        _ = (batch.replace(owner, targets), single.replace(owner, targets));
                    }
                    (None, 49) => _ = (batch.remove_target(other), single.remove_target(&other)),
                    (None, 0..20) => _ = (batch.remove(owner, other), single.remove(&owner, &other)),
                    (None, _) => _ = (batch.remove_owner(owner), single.remove_owner(&owner)),
                }
            }
            batched.apply(batch);
            let (batched, single) = (batched.snapshot(), single.snapshot());
            prop_assert_eq!(batched.len(), single.len());
            prop_assert_eq!(BTreeSet::from_iter(batched.iter()), BTreeSet::from_iter(single.iter()));
            prop_assert_eq!(BTreeSet::from_iter(batched.owners()), BTreeSet::from_iter(single.owners()));
            prop_assert_eq!(BTreeSet::from_iter(batched.targets()), BTreeSet::from_iter(single.targets()));
            for target in single.targets() {
                prop_assert_eq!(BTreeSet::from_iter(batched.owners_of(target)), BTreeSet::from_iter(single.owners_of(target)));
            }
        }
    }

    #[test]
    fn a_staged_batch_makes_its_changes_in_order_and_indexes_them(batches in batches(4500)) {
        let (table, mut model) = (Table::<u16, u16>::new(), BTreeMap::new());
        let (by_parity, mut subscription) = (table.add_index(|value| [value % 2]), table.subscribe());
        for writes in batches {
            let mut commit = Commit::default();
            writes.iter().for_each(|(key, value)| commit.set(*key, *value));
            futures::executor::block_on(table.commit::<Threads>(commit));
            let seen = changes(&mut subscription).map(|it| (*it.key(), it.old_value().copied(), it.new_value().copied()));
            prop_assert_eq!(Vec::from_iter(seen), apply(&mut model, &writes));
            let rows = table.snapshot();
            prop_assert_eq!(rows.len(), model.len());
            for parity in 0..2_u16 {
                let selected = BTreeSet::from_iter(rows.select(&Query::all().indexed(&by_parity, parity)));
                prop_assert_eq!(selected, BTreeSet::from_iter(model.iter().filter(|(_, value)| *value % 2 == parity)));
            }
        }
    }
}
