//! The table and the dependencies, against scans of std's collections.

use crate::{
    properties::seeded,
    subjects::{Answer, Masked, Op, Subject, sorted_pairs},
};
use kube_lockfree_core::{
    FeedEvent,
    dependency::Dependencies,
    table::{Index, Query, Table},
};
use proptest::{collection::vec, option, prelude::*};
use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{Hash, Hasher},
};

/// A number that hashes only the bits of a mask, so that keys, terms and queries collide.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Colliding(u8, u8);

impl Hash for Colliding {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.0 & self.1).hash(state);
    }
}

/// A value has from none to four keys in the index: its low bits that are set.
fn bits(value: u8) -> impl Iterator<Item = u8> {
    (0..4).filter(move |bit| value >> bit & 1 == 1)
}

/// One of some bits from each list, and a value of at least `least`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Question {
    any_of: Vec<Vec<u8>>,
    least: Option<u8>,
}

impl Question {
    fn holds_for(&self, value: u8) -> bool {
        self.any_of.iter().all(|wanted| bits(value).any(|bit| wanted.contains(&bit)))
            && Some(value) >= self.least
    }

    fn answer(&self, rows: &BTreeMap<u8, u8>) -> Answer {
        sorted_pairs(rows.clone().into_iter().filter(|(_, value)| self.holds_for(*value)))
    }
}

pub struct Indexed {
    table: Table<Colliding, u8>,
    by_bit: Index<u8, Colliding>,
    mask: u8,
}

impl Indexed {
    fn new(mask: u8) -> Self {
        let table = Table::new();
        Self { by_bit: Self::index(&table, mask), table, mask }
    }

    fn index(table: &Table<Colliding, u8>, mask: u8) -> Index<u8, Colliding> {
        table.add_index(move |value| bits(*value).map(move |bit| Colliding(bit, mask)))
    }

    fn key(&self, key: u8) -> Colliding {
        Colliding(key, self.mask)
    }

    fn query(&self, index: &Index<u8, Colliding>, question: &Question) -> Query<u8> {
        let lookup = |query: Query<u8>, bits: &Vec<u8>| {
            query.indexed_any(index, bits.iter().map(|bit| self.key(*bit)))
        };
        let query = question.any_of.iter().fold(Query::all(), lookup);
        question
            .least
            .into_iter()
            .fold(query, |query, least| query.filter(self.key(least), |least, it| *it >= least.0))
    }

    fn select(&self, index: &Index<u8, Colliding>, question: &Question) -> Answer {
        let snapshot = self.table.snapshot();
        sorted_pairs(snapshot.select(&self.query(index, question)).map(|(key, value)| (key.0, *value)))
    }
}

fn question_in(op: &Op) -> Question {
    Question { any_of: vec![op.many.iter().take(2).map(|bit| bit % 4).collect()], least: Some(op.b) }
}

impl Subject for Indexed {
    type Model = BTreeMap<u8, u8>;

    fn with(hasher: Masked) -> Self {
        Self::new(hasher.0 as u8)
    }

    fn real(&self, op: &Op) -> Answer {
        match op.which % 7 {
            0 => Vec::from_iter(self.table.insert(self.key(op.a), op.b)),
            1 => Vec::from_iter(self.table.remove(&self.key(op.a))),
            2 => Vec::from_iter(self.table.get(&self.key(op.a))),
            3 => self.select(&self.by_bit, &question_in(op)),
            4 => sorted_pairs(self.table.snapshot().into_iter().map(|(key, value)| (key.0, value))),
            kind => {
                self.table
                    .apply(op.many.iter().map(|key| (self.key(*key), (kind == 5).then_some(op.b ^ key))));
                Vec::new()
            }
        }
    }

    fn model(rows: &mut Self::Model, op: &Op) -> Answer {
        match op.which % 7 {
            0 => return Vec::from_iter(rows.insert(op.a, op.b)),
            1 => return Vec::from_iter(rows.remove(&op.a)),
            2 => return Vec::from_iter(rows.get(&op.a).copied()),
            3 => return question_in(op).answer(rows),
            4 => return sorted_pairs(rows.clone()),
            5 => rows.extend(op.many.iter().map(|key| (*key, op.b ^ key))),
            _ => rows.retain(|key, _| !op.many.contains(key)),
        }
        Vec::new()
    }
}

fn questions() -> impl Strategy<Value = Question> {
    (vec(vec(0..4_u8, 0..3), 0..3), option::of(0..3_u8))
        .prop_map(|(any_of, least)| Question { any_of, least: least.map(|least| least * 5) })
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Read {
    Key(u8),
    Rows(Question),
    PartOfKey(u8),
    PartsOfRows(Question),
}

fn is_large(value: &u8) -> bool {
    *value >= 8
}

#[derive(Clone, Debug)]
enum Step {
    Write {
        table: usize,
        key: u8,
        value: Option<u8>,
    },
    Run {
        reader: u8,
        reads: Vec<(usize, Read)>,
        finishes: bool,
    },
    Forget(u8),
    Request(u8),
    /// Hands out up to this many readers.
    HandOut(usize),
}

/// What the model knows of one dependency.
#[derive(Default)]
struct Edge {
    has_woken: bool,
    is_unread: bool,
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let read = prop_oneof![
        (0..6_u8).prop_map(Read::Key),
        questions().prop_map(Read::Rows),
        (0..6_u8).prop_map(Read::PartOfKey),
        questions().prop_map(Read::PartsOfRows),
    ];
    let write = (0..2_usize, 0..6_u8, option::of(0..16_u8));
    let run = (0..5_u8, vec((0..2_usize, read), 0..4), prop::bool::weighted(0.8));
    let step = prop_oneof![
        5 => write.prop_map(|(table, key, value)| Step::Write { table, key, value }),
        3 => run.prop_map(|(reader, reads, finishes)| Step::Run { reader, reads, finishes }),
        1 => (0..5_u8).prop_map(Step::Forget),
        1 => (0..5_u8).prop_map(Step::Request),
        3 => prop::sample::select(vec![1, usize::MAX]).prop_map(Step::HandOut),
    ];
    vec(step, 0..80)
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn an_index_answers_as_a_scan_does_whenever_it_was_added(
        mask in prop::sample::select(vec![0xff, 1]),
        batches in vec(vec((0..60_u8, option::of(0..16_u8)), 0..60), 2),
        question in questions(),
    ) {
        let (subject, mut rows, mut replica) = (Indexed::new(mask), BTreeMap::new(), BTreeMap::new());
        let mut indexes = vec![subject.by_bit.clone(), Indexed::new(mask).by_bit];
        let mut changes = subject.table.subscribe();
        for batch in batches {
            subject.table.apply(batch.iter().map(|(key, value)| (subject.key(*key), *value)));
            for (key, value) in batch {
                rows.remove(&key);
                rows.extend(value.map(|value| (key, value)));
            }
            indexes.push(Indexed::index(&subject.table, mask));
            for index in &indexes {
                prop_assert_eq!(subject.select(index, &question), question.answer(&rows));
            }
        }
        while let Some(event) = changes.try_next() {
            if let FeedEvent::Change(change) = event {
                prop_assert_eq!(replica.remove(&change.key().0), change.old_value().copied());
                replica.extend(change.new_value().map(|value| (change.key().0, *value)));
            }
        }
        prop_assert_eq!(replica, rows);
    }

    #[test]
    fn a_change_wakes_every_reader_that_waits_for_it_and_without_collisions_no_other(
        mask in prop::sample::select(vec![0xff, 0]),
        steps in steps(),
    ) {
        let tables = [Indexed::new(mask), Indexed::new(mask)];
        // Both are read through the first one's index, which the second has yet to get.
        let index = &tables[0].by_bit;
        let mut changes = tables.each_ref().map(|subject| subject.table.subscribe());
        let (mut dependencies, mut rows) = (Dependencies::new(), [BTreeMap::new(), BTreeMap::new()]);
        let mut model: BTreeMap<u8, BTreeMap<(usize, Read), Edge>> = BTreeMap::new();
        // Who has yet to be handed out, and who was woken since nobody was due.
        let (mut owed, mut woken) = (BTreeSet::new(), BTreeSet::new());
        for step in steps.into_iter().chain([Step::HandOut(usize::MAX)]) {
            match step {
                Step::Write { table, key, value } => {
                    tables[table].table.apply([(tables[table].key(key), value)]);
                    let old = rows[table].remove(&key);
                    let sides = Vec::from_iter(old.into_iter().chain(value));
                    let part_differs = |selects: &dyn Fn(&u8) -> bool| {
                        old.filter(selects).as_ref().map(is_large) != value.filter(selects).as_ref().map(is_large)
                    };
                    rows[table].extend(value.map(|value| (key, value)));
                    let is_touched = |(of, read): &(usize, Read)| *of == table && match read {
                        Read::Key(wanted) => *wanted == key && !sides.is_empty(),
                        Read::Rows(question) => sides.iter().any(|side| question.holds_for(*side)),
                        Read::PartOfKey(wanted) => *wanted == key && part_differs(&|_| true),
                        Read::PartsOfRows(question) => part_differs(&|side| question.holds_for(*side)),
                    };
                    for (reader, edges) in &mut model {
                        for (_, edge) in edges.iter_mut().filter(|(read, edge)| is_touched(read) && !edge.has_woken) {
                            edge.has_woken = true;
                            owed.insert(*reader);
                        }
                    }
                    while let Some(event) = changes[table].try_next() {
                        if let FeedEvent::Change(change) = event {
                            dependencies.wake(&change);
                        }
                    }
                }
                Step::Request(reader) => {
                    dependencies.request([reader]);
                    owed.insert(reader);
                }
                Step::HandOut(most) => {
                    woken.extend(owed.clone());
                    for _ in 0..most {
                        let Some(reader) = dependencies.next_due() else {
                            prop_assert!(owed.is_empty(), "{:?} were not woken", owed);
                            woken.clear();
                            break;
                        };
                        // A collision may have woken it for any of its reads, which it then no longer waits for.
                        model.entry(reader).or_default().values_mut().for_each(|edge| edge.has_woken |= mask == 0);
                        prop_assert!(mask == 0 || woken.contains(&reader), "{} was woken for nothing", reader);
                        owed.remove(&reader);
                        model.entry(reader).or_default().values_mut().for_each(|edge| edge.is_unread = true);
                    }
                }
                Step::Run { reader, reads, finishes } => {
                    let run = dependencies.recorder().begin(reader);
                    for (table, read) in &reads {
                        let (subject, rows) = (&tables[*table], &rows[*table]);
                        match read {
                            Read::Key(key) => prop_assert_eq!(run.get(&subject.table, &subject.key(*key)), rows.get(key).copied()),
                            Read::Rows(question) => {
                                let selected = run.select(&subject.table, &subject.query(index, question));
                                prop_assert_eq!(sorted_pairs(selected.iter().map(|(key, value)| (key.0, *value))), question.answer(rows));
                            }
                            Read::PartOfKey(key) => {
                                let part = run.get_part(&subject.table, &subject.key(*key), is_large);
                                prop_assert_eq!(part, rows.get(key).map(is_large));
                            }
                            Read::PartsOfRows(question) => {
                                let parts = run.select_parts(&subject.table, &subject.query(index, question), is_large);
                                let selected = rows.iter().filter(|(_, value)| question.holds_for(**value));
                                prop_assert_eq!(
                                    BTreeMap::from_iter(parts.into_iter().map(|(key, part)| (key.0, part))),
                                    selected.map(|(key, value)| (*key, is_large(value))).collect()
                                );
                            }
                        }
                    }
                    let edges = model.entry(reader).or_default();
                    edges.extend(reads.into_iter().map(|read| (read, Edge::default())));
                    if finishes {
                        run.finish();
                        edges.retain(|_, edge| !edge.is_unread);
                    }
                }
                Step::Forget(reader) => {
                    dependencies.forget(&reader);
                    model.remove(&reader);
                }
            }
        }
        (0..5).for_each(|reader| dependencies.forget(&reader));
        prop_assert_eq!(dependencies.edges(), 0);
    }
}
