use crate::{beside, model};
use modelled_core::{
    FeedEvent,
    dependency::{Dependencies, Lease, Recorder},
    table::{Index, Query, Table, TableSubscription, Update},
};
use std::{iter, sync::Arc};

struct World {
    table: Table<u8, u8>,
    recorder: Recorder<&'static str>,
}

impl World {
    fn sees_seven(&self) -> bool {
        self.recorder.begin("app").get(&self.table, &0) == Some(7)
    }

    fn selects_any(&self, query: &Query<u8>) -> bool {
        !self.recorder.begin("app").select(&self.table, query).is_empty()
    }
}

struct Owner {
    dependencies: Dependencies<&'static str>,
    changes: TableSubscription<u8, u8>,
}

impl Owner {
    fn collect(&mut self) {
        for event in iter::from_fn(|| self.changes.try_next()) {
            if let FeedEvent::Change(change) = event {
                self.dependencies.wake(&change);
            }
        }
    }

    fn hands_out_app(&mut self) -> bool {
        self.collect();
        self.dependencies.next_due() == Some("app")
    }
}

fn start() -> (Arc<World>, Owner) {
    let dependencies = Dependencies::new();
    let world = World { table: Table::new(), recorder: dependencies.recorder() };
    let changes = world.table.subscribe();
    (Arc::new(world), Owner { dependencies, changes })
}

/// A writer, the owner and a reader each have a thread. `read` says whether "app" saw the write.
fn loses_no_update(world: &Arc<World>, mut owner: Owner, read: impl FnOnce(&World) -> bool) {
    let writer = beside(world, |world| world.table.insert(0, 7));
    let collector = beside(world, move |_| {
        owner.collect();
        owner
    });
    let is_seen = read(world);
    writer();
    assert!(collector().hands_out_app() || is_seen, "the update was lost");
}

/// Writes and collects on one thread, while `read` runs on this one.
fn loses_no_update_of_one_thread(world: &Arc<World>, mut owner: Owner, read: impl FnOnce(&World) -> bool) {
    let watcher = beside(world, move |world| {
        world.table.insert(0, 7);
        owner.hands_out_app()
    });
    let is_seen = read(world);
    assert!(watcher() || is_seen, "the update was lost");
}

#[test]
fn a_tracked_get_against_a_write_and_its_subscriber() {
    model(|| {
        let (world, owner) = start();
        loses_no_update(&world, owner, World::sees_seven);
    });
}

#[test]
fn a_tracked_query_against_a_write() {
    model(|| {
        let (world, owner) = start();
        let query = Query::all().indexed(&world.table.add_index(|value| [*value]), 7);
        loses_no_update_of_one_thread(&world, owner, |world| world.selects_any(&query));
    });
}

#[test]
fn a_tracked_part_against_a_write_that_changes_it() {
    model(|| {
        let (world, mut owner) = start();
        world.table.insert(0, 1);
        owner.collect();
        loses_no_update_of_one_thread(&world, owner, |world| {
            world.recorder.begin("app").get_part(&world.table, &0, |value| *value > 5) == Some(true)
        });
    });
}

#[test]
fn a_query_by_another_tables_index_against_a_write() {
    model(|| {
        let (world, owner) = start();
        let foreign: Index<u8, u8> = Table::<u8, u8>::new().add_index(|value| [*value]);
        let query = Query::all().indexed(&foreign, 7);
        loses_no_update_of_one_thread(&world, owner, |world| world.selects_any(&query));
    });
}

#[test]
fn merging_a_second_write_against_the_run_that_the_first_one_caused() {
    model(|| {
        let (world, mut owner) = start();
        world.sees_seven();
        world.table.insert(0, 1);
        assert!(owner.hands_out_app());
        loses_no_update(&world, owner, World::sees_seven);
    });
}

#[test]
fn merging_keeps_a_reader_due_whose_run_has_read_both_values() {
    model(|| {
        let (world, mut owner) = start();
        world.sees_seven();
        let watcher = beside(&world, move |world| {
            world.table.insert(0, 7);
            owner.collect();
            // This takes in the reads that came after the wake-up.
            owner.dependencies.edges();
            owner.hands_out_app()
        });
        world.sees_seven();
        world.recorder.begin("app").finish();
        assert!(watcher(), "the update was lost");
    });
}

#[test]
fn a_read_against_a_finish_of_the_same_run() {
    model(|| {
        let (world, mut owner) = start();
        world.sees_seven();
        owner.dependencies.request(["app"]);
        assert!(owner.hands_out_app());
        let read = beside(&world, World::sees_seven);
        world.recorder.begin("app").finish();
        read();
        world.table.insert(0, 7);
        assert!(owner.hands_out_app());
    });
}

#[test]
fn keeping_a_lease_against_voiding_it() {
    model(|| {
        let ((world, mut owner), lease) = (start(), Lease::new(|| ()));
        let issued = lease.clone();
        let issuer = beside(&world, move |world| {
            let term = issued.void();
            // The write stands for the notice that carries the term to the owner.
            world.table.insert(1, 0);
            owner.collect();
            owner.dependencies.wake_for(world.table.term_space(), &Update::<u8, u8>::Voided(term));
            owner.hands_out_app()
        });
        let is_kept = world.recorder.begin("app").keep(&lease);
        assert!(issuer() || !is_kept, "the reader keeps an outdated value");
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
