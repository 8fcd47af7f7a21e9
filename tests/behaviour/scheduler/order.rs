//! Which objects go first while there is a backlog.

use super::{Bench, Running, SUCCEEDED, Why, key};
use kube_lockfree_core::{ObjectKey, schedule::Ending};
use std::{collections::BTreeSet, time::Duration};

const READERS: usize = 100;

#[test]
fn a_small_change_goes_before_a_large_fan_out_and_before_timers() {
    let mut bench: Bench = Bench::with_readers_of("shared", READERS);
    for (object, row, ending) in [
        ("reader", "child", SUCCEEDED),
        ("requeued", "none", Ending::Succeeded(Some(Duration::ZERO))),
        ("retried", "none", Ending::FailedWith(Some(Duration::ZERO))),
    ] {
        bench.request(object);
        bench.run(&[row], ending);
    }
    bench.edit("shared");
    let many: Vec<ObjectKey> = (0..READERS).map(|number| key(&format!("mapped-{number}"))).collect();
    bench.scheduler.trigger(&many, None, || None, || Why::Request);
    bench.edit("child");
    bench.scheduler.trigger(&[key("mapped")], None, || None, || Why::Request);
    bench.request("edited");
    assert_eq!([(); 3].map(|()| bench.run(&[], SUCCEEDED).0), ["edited", "reader", "mapped"]);
}

/// How many objects get a run within one run for each reader, if what they all read changes during each.
fn reached_under_a_hot_row(write: impl Fn(&mut Bench, &Running)) -> usize {
    let mut bench: Bench = Bench::with_readers_of("shared", READERS);
    bench.edit("shared");
    let run_next = |_| {
        let run: Running = bench.begin(&["shared"]);
        write(&mut bench, &run);
        bench.edit("shared");
        bench.end(&run, SUCCEEDED);
        run.reads.reader().clone()
    };
    BTreeSet::<ObjectKey>::from_iter((0..READERS).map(run_next)).len()
}

#[test]
fn the_few_who_have_read_a_crowded_row_again_do_not_overtake_its_backlog() {
    assert_eq!(reached_under_a_hot_row(|_, _| ()), READERS);
}

#[test]
fn the_few_who_have_read_a_crowded_row_again_do_not_overtake_its_backlog_by_writing() {
    assert_eq!(reached_under_a_hot_row(|bench, run| _ = bench.update(run)), READERS);
}

#[test]
fn a_row_is_no_longer_crowded_once_its_backlog_is_gone() {
    let mut bench: Bench = Bench::with_readers_of("shared", READERS);
    bench.edit("shared");
    (1..READERS).for_each(|_| _ = bench.run(&[], SUCCEEDED));
    let (last, _) = bench.run(&["shared"], SUCCEEDED);
    bench.edit("shared");
    bench.scheduler.trigger(&[key("mapped")], None, || None, || Why::Request);
    assert_eq!(bench.run(&[], SUCCEEDED).0, last);
}
