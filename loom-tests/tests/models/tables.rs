use crate::{beside, model, model_within};
use modelled_core::{
    FeedEvent, Subscription,
    dependency::Dependencies,
    table::{Index, Query, RowChange, Table, TableSnapshot},
};
use std::{iter, sync::Arc};

type Changes = Subscription<TableSnapshot<u8, u8>, RowChange<u8, u8>>;

#[derive(Default)]
struct World {
    table: Table<u8, u8>,
    dependencies: Dependencies<&'static str>,
}

impl World {
    /// Whom the changes that have arrived concern.
    fn stale(&self, changes: &mut Changes) -> Vec<&'static str> {
        let readers = iter::from_fn(|| changes.try_next()).flat_map(|event| match event {
            FeedEvent::Change(change) => self.dependencies.readers_of(&change),
            _ => Vec::new(),
        });
        readers.collect()
    }

    fn is_seen_by(&self, reader: &'static str, query: &Query<u8>) -> bool {
        !self.dependencies.begin(reader).select(&self.table, query).is_empty()
    }
}

/// A writer, a subscriber and a reader each have a thread. `read` says whether "app" saw the write.
fn loses_no_update(world: &Arc<World>, read: impl FnOnce(&World) -> bool) {
    let mut changes = world.table.subscribe();
    let writer = beside(world, |world| world.table.insert(0, 7));
    let subscriber = beside(world, move |world| (world.stale(&mut changes), changes));
    let is_seen = read(world);
    writer();
    let (mut stale, mut changes) = subscriber();
    stale.extend(world.stale(&mut changes));
    assert!(is_seen || stale.contains(&"app"), "the update was lost");
}

#[test]
fn a_tracked_get_against_a_write_and_its_subscriber() {
    model(|| {
        loses_no_update(&Arc::default(), |world| {
            world.dependencies.begin("app").get(&world.table, &0).is_some()
        })
    });
}

#[test]
fn a_tracked_query_against_a_write_and_its_subscriber() {
    model(|| {
        let world: Arc<World> = Arc::default();
        let query = Query::all().indexed(&world.table.add_index(|value| [*value]), 7);
        loses_no_update(&world, |world| world.is_seen_by("app", &query));
    });
}

/// Writes and looks up on one thread, while `read` runs on this one.
fn loses_no_update_of_one_thread(world: &Arc<World>, read: impl FnOnce(&World) -> bool) {
    let mut changes = world.table.subscribe();
    let watcher = beside(world, move |world| {
        world.table.insert(0, 7);
        world.stale(&mut changes)
    });
    let is_seen = read(world);
    assert!(watcher().contains(&"app") || is_seen, "the update was lost");
}

#[test]
fn an_edge_that_another_thread_has_just_registered_serves_as_well() {
    model_within(2, || {
        let (world, get) =
            (Arc::default(), |world: &World| world.dependencies.begin("app").get(&world.table, &0));
        let other = beside(&world, get);
        loses_no_update_of_one_thread(&world, |world| get(world).is_some());
        other();
    });
}

#[test]
fn a_query_that_installs_its_index_against_a_write() {
    model(|| {
        let foreign: Index<u8, u8> = Table::<u8, u8>::new().add_index(|value| [*value]);
        let query = Query::all().indexed(&foreign, 7);
        loses_no_update_of_one_thread(&Arc::default(), |world| world.is_seen_by("app", &query));
    });
}

#[test]
fn a_new_reader_of_a_query_against_its_last_one_leaving() {
    model(|| {
        let world: Arc<World> = Arc::default();
        let mut changes = world.table.subscribe();
        world.is_seen_by("old", &Query::all());
        let leaving = beside(&world, |world| world.dependencies.begin("old").finish());
        world.is_seen_by("new", &Query::all());
        leaving();
        world.table.insert(0, 7);
        assert_eq!(world.stale(&mut changes), ["new"]);
    });
}

#[test]
fn a_read_against_a_finish_of_the_same_run() {
    model(|| {
        let world: Arc<World> = Arc::default();
        let mut changes = world.table.subscribe();
        world.dependencies.begin("app").get(&world.table, &0);
        let first = world.dependencies.begin("app");
        let second = beside(&world, |world| world.dependencies.join("app").get(&world.table, &0));
        first.finish();
        second();
        world.table.insert(0, 7);
        assert_eq!(world.stale(&mut changes), ["app"]);
    });
}

#[test]
fn adding_an_index_against_writes_misses_no_row() {
    model(|| {
        let table: Arc<Table<u8, u8>> = Arc::default();
        table.insert(0, 1);
        let writer = beside(&table, |table| (table.insert(1, 7), table.insert(0, 7)));
        let index = table.add_index(|value| [*value]);
        writer();
        let count = |value: u8| table.snapshot().select(&Query::all().indexed(&index, value)).count();
        assert_eq!([count(1), count(7)], [0, 2]);
    });
}
