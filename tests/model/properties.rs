//! Random operations on one thread, with fixed seeds.

use crate::{
    subjects::{Masked, Op, Subject},
    tables::Indexed,
};
use kube_lockfree_core::*;
use num_bigint::BigUint;
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};
use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{self, BuildHasherDefault},
    rc::Rc,
};

pub fn seeded() -> ProptestConfig {
    ProptestConfig {
        cases: 128,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

/// A full hash; one hash for all; four hashes; hashes that differ only deep in the trie; equal tags.
pub fn hashers() -> impl Strategy<Value = Masked> {
    prop::sample::select(vec![u64::MAX, 0, 3, 0xff << 56, u64::MAX >> 8]).prop_map(Masked)
}

fn histories() -> impl Strategy<Value = Vec<Op>> {
    prop::sample::select(vec![3_u8, 40, 255]).prop_flat_map(|top| {
        let op = (any::<u8>(), 0..=top, 0..=top, vec(0..=top, 0..60));
        vec(op.prop_map(|(which, a, b, many)| Op { which, a, b, many }), 0..120)
    })
}

fn follows_its_model<S: Subject>(hasher: Masked, history: &[Op]) -> Result<(), TestCaseError> {
    let (subject, mut model) = (S::with(hasher), S::Model::default());
    for op in history {
        prop_assert_eq!(subject.real(op), S::model(&mut model, op), "{:?}", op);
    }
    Ok(())
}

#[test]
fn a_replace_tells_colliding_targets_apart() {
    let index = RefIndex::with_hasher(Masked(0));
    assert_eq!([[1, 2], [2, 1], [1, 3]].map(|targets| index.replace(0, targets)), [true, false, true]);
}

fn versions() -> impl Strategy<Value = String> {
    prop_oneof![
        "[0-9]{0,3}",
        "[1-9][0-9]{17,22}",
        "1844674407370955161[0-9]",
        "[-+ 0-9a٣]{1,4}",
        "[1-9][0-9]{20}x"
    ]
}

fn as_number(version: &str) -> Option<BigUint> {
    let is_orderable = version.bytes().all(|byte| byte.is_ascii_digit()) && !version.starts_with('0');
    version.parse().ok().filter(|_| is_orderable)
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn the_map_is_a_btree_map(hasher in hashers(), history in histories()) {
        follows_its_model::<SnapshotMap<u8, u8, Masked>>(hasher, &history)?;
    }

    #[test]
    fn the_set_is_a_btree_set(hasher in hashers(), history in histories()) {
        follows_its_model::<SnapshotSet<u8, Masked>>(hasher, &history)?;
    }

    #[test]
    fn the_index_is_a_set_of_edges(hasher in hashers(), history in histories()) {
        follows_its_model::<RefIndex<u8, u8, Masked>>(hasher, &history)?;
    }

    #[test]
    fn the_table_is_a_btree_map_that_is_scanned(hasher in hashers(), history in histories()) {
        follows_its_model::<Indexed>(hasher, &history)?;
    }

    #[test]
    fn the_version_map_follows_the_rules(hasher in hashers(), history in histories()) {
        follows_its_model::<ResourceVersionMap<Masked>>(hasher, &history)?;
    }

    #[test]
    fn a_map_diff_is_exactly_the_differences(
        hasher in hashers(),
        start in vec((any::<u8>(), 0..3_u8), 0..300),
        edits in vec((any::<u8>(), prop::option::of(0..3_u8)), 0..300),
    ) {
        let mut old = MapSnapshot::with_hasher(hasher);
        old.extend(start.iter().copied());
        let old_model = BTreeMap::from_iter(start);
        let (mut new, mut new_model) = (old.clone(), old_model.clone());
        for (key, value) in edits {
            match value {
                Some(value) => prop_assert_eq!(new.insert(key, value), new_model.insert(key, value).is_none()),
                None => prop_assert_eq!(new.remove(&key), new_model.remove(&key).is_some()),
            }
        }
        let mut unrelated = MapSnapshot::with_hasher(Masked(0xf0f0));
        unrelated.extend(new_model.clone());

        let sides = (0..=255).map(|key| (key, old_model.get(&key).copied(), new_model.get(&key).copied()));
        let expected = Vec::from_iter(sides.filter(|(_, old, new)| old != new));
        for new in [&new, &unrelated] {
            let mut diff = Vec::from_iter(old.diff(new).map(|c| (*c.key(), c.old_value().copied(), c.new_value().copied())));
            diff.sort_unstable();
            prop_assert_eq!(&diff, &expected);
            prop_assert_eq!((old == *new, new.is_empty()), (expected.is_empty(), new_model.is_empty()));
        }
        prop_assert_eq!(BTreeMap::from_iter(old), old_model);
    }

    #[test]
    fn a_set_diff_is_exactly_the_differences(start in vec(any::<u8>(), 0..300), flips in vec(any::<u8>(), 0..4)) {
        let old: SetSnapshot<u8, BuildHasherDefault<hash::DefaultHasher>> = start.iter().copied().collect();
        let mut new = old.clone();
        for item in flips {
            prop_assert!(new.remove(&item) || new.insert(item));
        }
        let (before, after) = (BTreeSet::from_iter(&start), BTreeSet::from_iter(&new));
        let removed = before.difference(&after).copied().map(SetChange::Remove);
        let expected = Vec::from_iter(removed.chain(after.difference(&before).copied().map(SetChange::Insert)));
        let diff = Vec::from_iter(old.diff(&new));
        prop_assert!(diff.len() == expected.len() && expected.iter().all(|change| diff.contains(change)));
        prop_assert_eq!((old.len(), old == new), (before.len(), expected.is_empty()));
    }

    #[test]
    fn a_set_replaces_the_equal_item_and_no_other(hasher in hashers(), keys in vec(any::<u8>(), 0..300)) {
        let (mut set, mut model) = (SetSnapshot::with_hasher(hasher), BTreeMap::new());
        for key in keys {
            let item = Rc::new(key);
            let (before, address) = (set.clone(), Rc::as_ptr(&item));
            let expected = model.insert(key, address);
            prop_assert_eq!(set.replace(item).as_ref().map(Rc::as_ptr), expected);
            prop_assert_eq!([&before, &set].map(|set| set.get(&key).map(Rc::as_ptr)), [expected, Some(address)]);
        }
        prop_assert_eq!((set.len(), BTreeMap::from_iter(set.iter().map(|item| (**item, Rc::as_ptr(item))))), (model.len(), model));
    }

    #[test]
    fn iterators_know_their_length_and_fold_from_any_point(hasher in hashers(), len in 0..600_usize, skip in 0..600_usize) {
        let mut set = SetSnapshot::with_hasher(hasher);
        set.extend(0..len);
        let (mut borrowed, mut owned) = (set.iter(), set.clone().into_iter());
        prop_assert_eq!(SetSnapshot::<usize>::from_iter(0..len % 16).iter().len(), len % 16);
        for _ in 0..skip {
            prop_assert_eq!(borrowed.next().copied(), owned.next());
        }
        let left = len.saturating_sub(skip);
        prop_assert_eq!((borrowed.len(), owned.len()), (left, left));
        let mut folded = Vec::new();
        borrowed.for_each(|item| folded.push(*item));
        prop_assert_eq!(folded, Vec::from_iter(owned));
    }

    #[test]
    fn versions_order_as_big_integers_or_not_at_all(texts in vec(versions(), 12)) {
        for (a, b) in texts.iter().flat_map(|a| texts.iter().map(move |b| (a, b))) {
            let (ours, theirs) = (ResourceVersion::new(a), ResourceVersion::new(b));
            let numbers = as_number(a).zip(as_number(b)).map(|(a, b)| a.cmp(&b));
            prop_assert_eq!(ours.partial_cmp(&theirs), numbers.or((a == b).then(|| a.cmp(b))), "{} and {}", a, b);
            prop_assert_eq!((ours == theirs, ours.is_orderable(), &ours.to_string()), (a == b, as_number(a).is_some(), a));
        }
    }
}
