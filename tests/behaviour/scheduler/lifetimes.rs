//! What a scheduler keeps of an object, and for how long.

use super::{Bench, Running, SUCCEEDED, Why, is_about, key};
use kube_lockfree_core::{
    ObjectKey,
    queue::Work,
    schedule::{Ended, Ending, Write},
    table::{Table, TermSpace},
};
use std::{sync::Arc, time::Duration};

fn knows_nothing(bench: &mut Bench) -> bool {
    let scheduler = &mut bench.scheduler;
    (scheduler.objects(), scheduler.dependencies.edges(), scheduler.running().len()) == (Vec::new(), 0, 0)
        && scheduler.queue().next_deadline().is_none()
}

/// Which of `rows` wake "app" after it has read "old" and "both", and then in a run with this ending "both" and "new".
fn waking_rows(ending: Ending) -> Vec<&'static str> {
    let wakes = |row: &&str| {
        let mut bench: Bench = Bench::new();
        for (rows, ending) in [(["old", "both"], SUCCEEDED), (["both", "new"], ending)] {
            bench.request("app");
            bench.run(&rows, ending);
        }
        bench.edit(row);
        bench.scheduler.take().is_some()
    };
    ["old", "both", "new", "neither"].into_iter().filter(wakes).collect()
}

#[test]
fn only_a_success_replaces_the_dependencies() {
    assert_eq!(waking_rows(SUCCEEDED), ["both", "new"]);
    assert_eq!(waking_rows(Ending::Failed), ["old", "both", "new"]);
    assert_eq!(waking_rows(Ending::FailedWith(None)), ["old", "both", "new"]);
}

#[test]
fn requeues_that_read_ever_new_names_keep_only_the_last() {
    let mut bench: Bench = Bench::new();
    bench.request("app");
    for name in 0..20 {
        bench.run(&[&name.to_string()], Ending::Succeeded(Some(Duration::from_secs(1))));
        bench.wait();
    }
    assert_eq!(bench.scheduler.dependencies.edges(), 1);
}

#[test]
fn an_object_that_is_made_again_during_a_run_waits_for_it_and_inherits_nothing() {
    for ending in [Ending::Failed, Ending::Succeeded(Some(Duration::from_secs(1)))] {
        let mut bench: Bench = Bench::new();
        bench.request("app");
        for _ in 0..5 {
            bench.run(&["child"], Ending::Failed);
            bench.wait();
        }
        let old: Running = bench.begin(&["child"]);
        bench.update(&old);
        bench.scheduler.forget(&key("app"));
        bench.request("app");
        assert!(bench.scheduler.take().is_none());
        assert!(bench.scheduler.running().eq([(&key("app"), bench.now)]));

        assert_eq!(bench.end(&old, ending), Ended::Deleted);
        assert!(!bench.scheduler.has_written(&key("app")));
        assert_eq!(bench.scheduler.dependencies.edges(), 0);
        assert_eq!(bench.run(&[], Ending::Failed).1, [Why::Request]);
        assert!(is_about(bench.wait(), 50));
    }
}

#[test]
fn nothing_is_left_of_an_object_that_is_forgotten_between_runs() {
    let mut bench: Bench = Bench::new();
    let run: Running = bench.begin_app();
    let written: u64 = bench.update(&run);
    bench.end(&run, Ending::Failed);
    assert!(!knows_nothing(&mut bench));
    bench.scheduler.forget(&key("app"));
    bench.show("child", Some(written));
    assert!(knows_nothing(&mut bench));
    assert_eq!(Arc::strong_count(&run), 1);
}

#[test]
fn nothing_is_left_of_an_object_whose_run_goes_on_reading_and_writing_after_it_is_forgotten() {
    for ending in [Ending::Failed, Ending::Succeeded(Some(Duration::from_secs(1)))] {
        let mut bench: Bench = Bench::new();
        let run: Running = bench.begin_app();
        bench.request("app");
        bench.scheduler.forget(&key("app"));
        run.reads.get(&bench.cache, &key("late"));
        bench.update(&run);
        assert_eq!(bench.end(&run, ending), Ended::Deleted);
        assert!(knows_nothing(&mut bench));
    }
}

#[test]
fn an_object_that_has_recovered_and_reads_nothing_costs_nothing() {
    let mut bench: Bench = Bench::new();
    bench.request("app");
    bench.run(&["child"], Ending::Failed);
    bench.wait();
    bench.run(&[], SUCCEEDED);
    assert!(knows_nothing(&mut bench));
}

#[test]
fn work_that_is_put_back_runs_and_work_that_is_passed_over_does_not() {
    let mut bench: Bench = Bench::new();
    ["back", "over"].into_iter().for_each(|object| bench.request(object));
    let [back, over]: [Work<ObjectKey, Why>; 2] = [(); 2].map(|()| bench.scheduler.take().unwrap());
    bench.scheduler.pass_over(&over.key);
    bench.scheduler.put_back(back);
    assert_eq!(bench.run(&[], SUCCEEDED), ("back".into(), vec![Why::Request]));
    assert!(knows_nothing(&mut bench));
}

#[test]
fn a_write_is_awaited_by_each_input_until_that_shows_it() {
    let mut bench: Bench = Bench::new();
    let [one, other]: [TermSpace; 2] = [(); 2].map(|()| Table::<u8, u8>::new().term_space());
    let run: Running = bench.begin_app();
    bench.update(&run);
    let found = |row: &str| run.writes.awaited_by(one, Some(key(row).as_key_ref())).len();
    assert_eq!([found("child"), found("unwritten")], [1, 0]);
    bench.end(&run, SUCCEEDED);

    let awaited: Vec<Arc<Write>> = bench.scheduler.awaited_by(&key("app"), one);
    bench.scheduler.mark_shown(&key("app"), &awaited[0], one);
    assert_eq!([one, other].map(|input| bench.scheduler.awaited_by(&key("app"), input).len()), [0, 1]);
}

#[test]
fn the_writes_of_earlier_runs_do_not_pile_up() {
    let mut bench: Bench = Bench::new();
    for _ in 0..20 {
        let run: Running = bench.begin_app();
        bench.update(&run);
        bench.end(&run, SUCCEEDED);
    }
    assert_eq!(bench.begin_app().writes.awaited_by(Table::<(), ()>::new().term_space(), None).len(), 1);
}
