//! A derivation, against a model that computes every source row again in each round.

use crate::properties::seeded;
use kube_lockfree_core::{
    FeedEvent,
    derivation::{Derivation, Outcome},
    table::Table,
};
use proptest::{collection::vec, option, prelude::*};
use std::{
    collections::{BTreeMap, BTreeSet},
    iter,
    sync::Arc,
};

/// A source row names some rows of the input. It fails if one is 0, and otherwise claims a key for each that exists.
fn function(source: u8, names: &[u8], read: impl Fn(u8) -> Option<u8>) -> Result<Vec<(u8, u8)>, u8> {
    let claim = |name: &u8| {
        read(*name).map(|value| if value == 0 { Err(*name) } else { Ok((value % 4, source + value)) })
    };
    names.iter().filter_map(claim).collect()
}

#[derive(Clone, Debug)]
enum Step {
    Source(u8, Option<Vec<u8>>),
    Input(u8, Option<u8>),
    Resync,
    Round,
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let step = prop_oneof![
        3 => (0..5_u8, option::weighted(0.8, vec(0..6_u8, 0..3))).prop_map(|(key, names)| Step::Source(key, names)),
        4 => (0..6_u8, option::weighted(0.8, 0..9_u8)).prop_map(|(key, value)| Step::Input(key, value)),
        1 => Just(Step::Resync),
        4 => Just(Step::Round),
    ];
    vec(step, 0..120)
}

/// A key's value, its doubt and its rivals.
type Shown = (Arc<u8>, Option<u8>, Option<[u8; 2]>);

/// Each source row's last good result, and its error.
type Results = BTreeMap<u8, (Vec<(u8, u8)>, Option<u8>)>;

fn expected(results: &Results) -> BTreeMap<u8, Shown> {
    let mut shown: BTreeMap<u8, (u8, Shown)> = BTreeMap::new();
    for (source, (rows, error)) in results {
        for (key, value) in rows {
            let lose =
                |(winner, (_, _, rivals)): &mut (u8, Shown)| _ = rivals.get_or_insert([*winner, *source]);
            shown.entry(*key).and_modify(lose).or_insert((*source, (Arc::new(*value), *error, None)));
        }
    }
    shown.into_iter().map(|(key, (_, shown))| (key, shown)).collect()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn each_round_equals_a_full_computation_and_runs_only_the_rows_whose_reads_changed(steps in steps()) {
        let (input, mut source) = (Table::<u8, u8>::new(), BTreeMap::<u8, Vec<u8>>::new());
        let (mut changes, mut derivation) = (input.subscribe(), Derivation::<u8, u8, u8, u8>::default());
        let (mut shown, mut errors) = (BTreeMap::<u8, Shown>::new(), BTreeMap::new());
        let (mut results, mut may_run) = (Results::new(), BTreeSet::new());
        let clear = (0..5).map(|key| Step::Source(key, None));
        for step in steps.into_iter().chain([Step::Round]).chain(clear).chain([Step::Round]) {
            match step {
                Step::Source(key, names) => {
                    source.remove(&key);
                    source.extend(names.map(|names| (key, names)));
                    derivation.request(key);
                    may_run.insert(key);
                }
                Step::Input(key, value) => {
                    input.apply([(key, value)]);
                    may_run.extend(source.iter().filter(|(_, names)| names.contains(&key)).map(|(key, _)| *key));
                }
                Step::Resync => {
                    while changes.try_next().is_some() {}
                    derivation.request_all();
                    may_run.extend(0..5);
                }
                Step::Round => {
                    for event in iter::from_fn(|| changes.try_next()) {
                        if let FeedEvent::Change(change) = event {
                            derivation.dependencies().wake(&change);
                        }
                    }
                    while let Some((key, reads)) = derivation.next_due() {
                        prop_assert!(may_run.remove(&key), "{} ran for nothing, or twice", key);
                        let read = |name: u8| reads.get(&input, &name);
                        let shared = |(key, value): (u8, u8)| (key, Arc::new(value));
                        let outcome = match source.get(&key).map(|names| function(key, names, read)) {
                            Some(Ok(rows)) => Outcome::Gave(rows.into_iter().map(shared).collect(), None),
                            Some(Err(error)) => Outcome::Failed(error, None),
                            None => Outcome::Gone,
                        };
                        if let Some(error) = derivation.record(&key, outcome) {
                            prop_assert_ne!(errors.remove(&key), error.copied());
                            errors.extend(error.map(|error| (key, *error)));
                        }
                    }
                    may_run.clear();
                    for key in derivation.take_touched() {
                        let old = shown.remove(&key).map(|(value, ..)| value);
                        let resolved = derivation.resolve(&key, old.as_ref());
                        prop_assert_ne!(resolved.write.as_ref(), Some(&old), "an equal result was written");
                        let rivals = resolved.rivals.map(|rivals| rivals.map(|it| *it));
                        let (value, doubt) = (resolved.write.unwrap_or(old), resolved.doubt.copied());
                        shown.extend(value.map(|value| (key, (value, doubt, rivals))));
                    }

                    results.retain(|key, _| source.contains_key(key));
                    for (key, names) in &source {
                        let (rows, error) = results.entry(*key).or_default();
                        *error = function(*key, names, |name| input.get(&name)).map(|given| *rows = given).err();
                    }
                    prop_assert_eq!(&shown, &expected(&results));
                    prop_assert_eq!(&errors, &results.iter().filter_map(|(key, it)| Some((*key, it.1?))).collect());
                }
            }
        }
        prop_assert_eq!(derivation.dependencies().edges(), 0);
    }
}
