//! How long an object waits after a failure, and after it has triggered itself.

use super::{Bench, Running, SUCCEEDED, Why, is_about, key};
use kube_lockfree_core::schedule::{Ended, Ending};
use std::{collections::BTreeSet, time::Duration};

/// Fails the next run, and waits for its retry.
fn fail(bench: &mut Bench) -> Duration {
    bench.run(&["child"], Ending::Failed);
    bench.wait()
}

/// The retry of "app" is ready.
fn after_failures(count: usize) -> Bench {
    let mut bench: Bench = Bench::new();
    bench.request("app");
    (0..count).for_each(|_| _ = fail(&mut bench));
    bench
}

/// Runs "app", which writes what it reads, and waits for the run that the echo causes.
fn trigger_itself(bench: &mut Bench) -> (Ended, Duration) {
    let run: Running = bench.begin(&["child"]);
    let written: u64 = bench.update(&run);
    let ended: Ended = bench.end(&run, SUCCEEDED);
    bench.show("child", Some(written));
    (ended, bench.wait())
}

#[test]
fn the_delay_doubles_from_50_ms_up_to_five_minutes() {
    let mut bench: Bench = after_failures(0);
    for failures in 0..100 {
        let delay: Duration = fail(&mut bench);
        assert!(is_about(delay, (50 << failures.min(20)).min(300_000)), "{delay:?} after {failures}");
    }
}

#[test]
fn objects_that_fail_together_have_their_own_counts_and_are_retried_apart() {
    let mut bench: Bench = Bench::new();
    for object in 0..100 {
        bench.request(&object.to_string());
        bench.run(&[], Ending::Failed);
    }
    let retry = |_| {
        bench.wait();
        bench.run(&[], SUCCEEDED);
        bench.now
    };
    let times: BTreeSet<Duration> = (0..100).map(retry).collect();
    assert!(times.len() > 30 && times.iter().all(|time| is_about(*time, 50)), "{times:?}");
}

#[test]
fn a_success_resets_the_delay_and_leaves_no_retry() {
    let mut bench: Bench = after_failures(5);
    bench.run(&["child"], Ending::Failed);
    bench.edit("child");
    bench.run(&["child"], SUCCEEDED);
    assert!(bench.is_at_rest());
    bench.request("app");
    assert!(is_about(fail(&mut bench), 50));
}

#[test]
fn another_writers_change_runs_a_failing_object_at_once_and_does_not_lengthen_its_delay() {
    let mut bench: Bench = after_failures(3);
    bench.run(&["child"], Ending::Failed);
    for _ in 0..10 {
        bench.edit("child");
        assert_eq!(bench.run(&["child"], Ending::Failed).1, [Why::Change(key("child"))]);
    }
    assert!(is_about(bench.wait(), 400));
    assert!(is_about(fail(&mut bench), 800));
}

#[test]
fn a_chosen_delay_is_kept_exactly_and_none_means_no_retry() {
    let mut bench: Bench = after_failures(0);
    bench.run(&[], Ending::FailedWith(Some(Duration::from_secs(7))));
    assert_eq!(bench.wait(), Duration::from_secs(7));
    bench.run(&[], Ending::Succeeded(Some(Duration::from_secs(9))));
    assert_eq!(bench.wait(), Duration::from_secs(9));
    bench.run(&[], Ending::FailedWith(None));
    assert!(bench.is_at_rest());
}

#[test]
fn the_longest_delay_overflows_nothing() {
    for ending in [Ending::FailedWith(Some(Duration::MAX)), Ending::Succeeded(Some(Duration::MAX))] {
        let mut bench: Bench = after_failures(1);
        bench.run(&[], ending);
        assert!(bench.wait() > Duration::from_secs(500 * 365 * 86_400));
    }
}

#[test]
fn an_object_that_keeps_triggering_itself_is_slowed_and_reported_once() {
    let mut bench: Bench = after_failures(0);
    let mut reports: Vec<u32> = Vec::new();
    for echoes in 0..60_u32 {
        let (ended, delay) = trigger_itself(&mut bench);
        let full: u64 = echoes.checked_sub(11).map_or(0, |doublings| (50 << doublings).min(30_000));
        assert!(is_about(delay, full), "{delay:?} after {echoes}");
        reports.extend((ended == Ended::InALoop).then_some(echoes));
    }
    assert_eq!(reports, [16]);
}

#[test]
fn a_run_that_writes_nothing_ends_a_loop_and_the_next_is_reported_again() {
    let mut bench: Bench = Bench::new();
    for _ in 0..2 {
        bench.request("app");
        let runs: [(Ended, Duration); 20] = [(); 20].map(|()| trigger_itself(&mut bench));
        assert_eq!((runs[0].1, runs[16].0), (Duration::ZERO, Ended::InALoop));
        bench.run(&["child"], SUCCEEDED);
        assert!(bench.is_at_rest());
    }
}

#[test]
fn another_writers_change_runs_a_slowed_object_at_once_and_does_not_slow_it_more() {
    let mut bench: Bench = after_failures(0);
    (0..16).for_each(|_| _ = trigger_itself(&mut bench));
    let mut reports: usize = 0;
    for _ in 0..5 {
        let run: Running = bench.begin(&["child"]);
        let written: u64 = bench.update(&run);
        reports += usize::from(bench.end(&run, SUCCEEDED) == Ended::InALoop);
        bench.show("child", Some(written));
        bench.edit("child");
    }
    assert_eq!(reports, 1);
    assert!(is_about(trigger_itself(&mut bench).1, 1600));
}
