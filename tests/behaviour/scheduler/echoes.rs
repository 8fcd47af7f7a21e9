//! What the changes that an object's own writes make do to it, and what they must not hide.

use super::{Bench, Running, SUCCEEDED, Why, is_about, key, state, transition, version};
use kube_lockfree_core::{
    queue::Priority,
    schedule::{Effect, Ending, Transition, Write},
};
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Arrival {
    BeforeTheAnswer,
    DuringTheRun,
    AfterTheRun,
}

const ARRIVALS: [Arrival; 3] = [Arrival::BeforeTheAnswer, Arrival::DuringTheRun, Arrival::AfterTheRun];

fn skipping() -> Bench {
    Bench::with(Duration::ZERO, true)
}

/// Notes `answer` and ends the run, and has the cache show `shown` for that row at the given moment.
fn finish(bench: &mut Bench, run: &Running, sent: (Write, Option<u64>), arrival: Arrival, ending: Ending) {
    let (answer, shown) = sent;
    let row: String = answer.key.to_string();
    let show_if = |bench: &mut Bench, moment: Arrival| (arrival == moment).then(|| bench.show(&row, shown));
    show_if(bench, Arrival::BeforeTheAnswer);
    run.writes.note(answer);
    show_if(bench, Arrival::DuringTheRun);
    bench.end(run, ending);
    show_if(bench, Arrival::AfterTheRun);
}

/// The next run reads "child" and updates it.
fn update_child(bench: &mut Bench, arrival: Arrival, ending: Ending) {
    let run: Running = bench.begin(&["child"]);
    let (answer, written) = bench.send_update(&run);
    finish(bench, &run, (answer, Some(written)), arrival, ending);
}

#[test]
fn an_echo_triggers_one_run_by_default() {
    for arrival in ARRIVALS {
        let mut bench: Bench = Bench::new();
        bench.request("app");
        update_child(&mut bench, arrival, SUCCEEDED);
        assert_eq!(bench.run(&["child"], SUCCEEDED).1, [Why::Echo], "{arrival:?}");
        assert!(bench.is_at_rest());
    }
}

#[test]
fn an_echo_does_not_cut_a_backoff_short() {
    for arrival in ARRIVALS {
        let mut bench: Bench = Bench::new();
        bench.request("app");
        for failures in 0..8 {
            update_child(&mut bench, arrival, Ending::Failed);
            assert!(is_about(bench.wait(), 50 << failures), "{arrival:?} after {failures}");
        }
    }
}

#[test]
fn an_echo_does_not_cut_a_chosen_delay_short_and_waits_for_a_backoff_where_none_was_chosen() {
    for arrival in ARRIVALS {
        let mut bench: Bench = Bench::new();
        bench.request("app");
        update_child(&mut bench, arrival, Ending::FailedWith(None));
        assert!(is_about(bench.wait(), 50), "{arrival:?}");
        update_child(&mut bench, arrival, Ending::FailedWith(Some(Duration::from_secs(7))));
        assert_eq!(bench.wait(), Duration::from_secs(7), "{arrival:?}");
    }
}

#[test]
fn an_echo_that_comes_as_a_trigger_does_not_cut_a_backoff_short() {
    let mut bench: Bench = Bench::new();
    bench.request("app");
    let run: Running = bench.begin(&[]);
    let written: u64 = bench.update(&run);
    bench.end(&run, Ending::Failed);
    let echo: Transition = transition("child", Some(1), Some(written));
    bench.scheduler.trigger(&[key("app")], Some(Priority::High), || Some(echo), || Why::Request);
    assert!(is_about(bench.wait(), 50));
    assert_eq!(bench.run(&[], SUCCEEDED).1, [Why::Echo, Why::Retry]);
}

#[test]
fn an_echo_is_debounced() {
    let mut bench: Bench = Bench::with(Duration::from_secs(1), false);
    bench.request("app");
    bench.wait();
    update_child(&mut bench, Arrival::AfterTheRun, SUCCEEDED);
    assert_eq!(bench.wait(), Duration::from_secs(1));
}

#[test]
fn a_reader_hears_of_another_writer_after_a_delayed_echo() {
    for arrival in ARRIVALS {
        let mut bench: Bench = Bench::new();
        bench.request("app");
        update_child(&mut bench, arrival, Ending::Failed);
        bench.edit("child");
        assert_eq!(bench.run(&[], SUCCEEDED).1, [Why::Echo, Why::Change(key("child"))], "{arrival:?}");
    }
}

#[test]
fn a_reader_hears_of_another_writer_after_a_skipped_echo() {
    for arrival in ARRIVALS {
        let mut bench: Bench = skipping();
        bench.request("app");
        update_child(&mut bench, arrival, SUCCEEDED);
        assert!(bench.is_at_rest(), "{arrival:?}");
        bench.edit("child");
        assert_eq!(bench.run(&[], SUCCEEDED).1, [Why::Change(key("child"))], "{arrival:?}");
    }
}

#[test]
fn another_writers_change_during_a_run_that_writes_and_fails_runs_it_again_at_once() {
    // The larger number is more than a run keeps undecided.
    for changes in [1, 100] {
        let mut bench: Bench = skipping();
        let run: Running = bench.begin_app();
        let written: u64 = bench.update(&run);
        bench.show("child", Some(written));
        (0..changes).for_each(|_| bench.edit("child"));
        bench.end(&run, Ending::Failed);
        assert_eq!(bench.run(&[], SUCCEEDED).1, [Why::Change(key("child"))]);
    }
}

#[test]
fn the_echoes_of_many_writes_in_one_run_are_all_skipped() {
    let mut bench: Bench = skipping();
    let run: Running = bench.begin_app();
    for _ in 0..100 {
        let written: u64 = bench.update(&run);
        bench.show("child", Some(written));
    }
    bench.end(&run, SUCCEEDED);
    assert!(bench.is_at_rest());
}

#[test]
fn one_objects_echo_is_a_change_to_every_other_reader() {
    for arrival in ARRIVALS {
        let mut bench: Bench = skipping();
        bench.request("other");
        bench.run(&["child"], SUCCEEDED);
        bench.request("app");
        update_child(&mut bench, arrival, SUCCEEDED);
        assert_eq!(bench.run(&["child"], SUCCEEDED), ("other".into(), vec![Why::Change(key("child"))]));
        assert!(bench.is_at_rest());
        bench.edit("child");
        assert_eq!(bench.scheduler.queue().depth(), 2);
    }
}

/// The causes of the run that follows a write with this effect, if echoes are skipped. "child" has version 1.
fn causes_after(row: &str, effect: Effect, shown: Option<u64>) -> Vec<Why> {
    let [first, rest @ ..]: [Vec<Why>; 3] = ARRIVALS.map(|arrival| {
        let mut bench: Bench = skipping();
        bench.request("app");
        let run: Running = bench.begin(&[row]);
        let answer: Write = bench.send(&run, row, effect.clone());
        finish(&mut bench, &run, (answer, shown), arrival, SUCCEEDED);
        if bench.is_at_rest() { Vec::new() } else { bench.run(&[], SUCCEEDED).1 }
    });
    assert!(rest.iter().all(|causes| *causes == first), "{first:?}, but later {rest:?}");
    first
}

fn stored(answer: u64, precondition: Option<u64>) -> Effect {
    Effect::Stored { state: state(answer), precondition: precondition.map(version) }
}

#[test]
fn the_echoes_of_a_create_a_conditional_update_and_a_delete_are_skipped() {
    assert_eq!(causes_after("new", Effect::Created(state(2)), Some(2)), []);
    assert_eq!(causes_after("child", stored(2, Some(1)), Some(2)), []);
    assert_eq!(causes_after("child", Effect::Deleted(state(1).uid), None), []);
}

#[test]
fn a_write_that_changed_nothing_is_never_skipped_as_an_echo() {
    // Another writer made version 2, which the cache showed only after the write was sent.
    assert_eq!(causes_after("child", stored(2, Some(2)), Some(2)), [Why::Change(key("child"))]);
    assert_eq!(causes_after("child", stored(2, None), Some(2)), [Why::Echo]);
}

#[test]
fn a_change_that_may_hold_another_writers_work_is_not_skipped() {
    // A relist merges another writer's version 2 with the write, or the write with a later version.
    assert_eq!(causes_after("child", stored(3, Some(2)), Some(3)), [Why::Echo]);
    assert_eq!(causes_after("child", stored(2, Some(1)), Some(3)), [Why::Change(key("child"))]);
    assert_eq!(causes_after("new", Effect::Created(state(2)), Some(3)), [Why::Change(key("new"))]);
    assert_eq!(causes_after("child", Effect::Unknown, Some(2)), [Why::Change(key("child"))]);
}

#[test]
fn a_change_of_another_resource_with_the_same_name_and_version_is_no_echo() {
    let mut bench: Bench = skipping();
    let run: Running = bench.begin_app();
    let (answer, written) = bench.send_update(&run);
    let answer: Write = Write { resource: bench.cache.term_space().term("others"), ..answer };
    finish(&mut bench, &run, (answer, Some(written)), Arrival::AfterTheRun, SUCCEEDED);
    assert_eq!(bench.run(&[], SUCCEEDED).1, [Why::Change(key("child"))]);
}

#[test]
fn an_echo_is_not_skipped_once_a_later_run_may_have_read_the_old_state() {
    let mut bench: Bench = skipping();
    let run: Running = bench.begin_app();
    let written: u64 = bench.update(&run);
    bench.end(&run, SUCCEEDED);
    let later: Running = bench.begin_app();
    bench.show("child", Some(written));
    bench.end(&later, SUCCEEDED);
    assert_eq!(bench.run(&[], SUCCEEDED).1, [Why::Echo]);
}
