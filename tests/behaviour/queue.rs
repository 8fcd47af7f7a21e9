//! The work queue: what runs, when, and in which order.

use crate::counting_waker;
use kube_lockfree_core::queue::{
    Adder,
    Priority::{self, High, Low, Normal},
    Queue, Work,
};
use std::{
    array, iter,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

const NOTHING: [u32; 0] = [];

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

fn run_next(queue: &mut Queue<u32>) -> Option<u32> {
    let key: u32 = queue.take()?.key;
    queue.done(&key);
    Some(key)
}

fn run_all(queue: &mut Queue<u32>) -> Vec<u32> {
    iter::from_fn(|| run_next(queue)).collect()
}

fn run_all_at(queue: &mut Queue<u32>, second: u64) -> Vec<u32> {
    queue.advance(seconds(second));
    run_all(queue)
}

fn is_empty(queue: &Queue<u32>) -> bool {
    (queue.keys().count(), queue.depth(), queue.next_deadline()) == (0, 0, None)
}

fn with_running(key: u32, priority: Priority) -> (Queue<u32>, Work<u32>) {
    let mut queue: Queue<u32> = Queue::new();
    queue.add(key, priority);
    let work: Work<u32> = queue.take().unwrap();
    (queue, work)
}

#[test]
fn a_key_is_queued_once_and_keeps_its_place() {
    let mut queue: Queue<u32> = Queue::new();
    [3, 1, 3, 2, 1, 3].into_iter().for_each(|key| queue.add(key, Normal));
    queue.adder().add(3, Normal);
    assert_eq!(queue.depth(), 3);
    assert_eq!(run_all(&mut queue), [3, 1, 2]);
    assert!(is_empty(&queue));
}

#[test]
fn a_key_that_is_added_while_it_runs_waits_for_that_run_and_runs_once_more() {
    let (mut queue, _) = with_running(1, Low);
    queue.add(1, Normal);
    queue.adder().add(1, High);
    queue.add_after(1, Low, seconds(1));
    queue.add_all(0..3, ());
    assert_eq!(run_all_at(&mut queue, 5), [0, 2]);
    queue.done(&1);
    assert_eq!(run_all(&mut queue), [1]);
    assert!(is_empty(&queue));
}

#[test]
fn done_changes_nothing_for_a_key_that_is_not_running() {
    let mut queue: Queue<u32> = Queue::new();
    queue.add(1, Normal);
    queue.add_after(2, Normal, seconds(1));
    (1..4).for_each(|key| queue.done(&key));
    assert_eq!([0, 1].map(|second| run_all_at(&mut queue, second)), [[1], [2]]);
}

#[test]
fn delayed_keys_are_ready_at_their_times_and_in_that_order() {
    let mut queue: Queue<u32> = Queue::new();
    queue.advance(seconds(100));
    [7, 5, 9, 8].into_iter().for_each(|key| queue.add_after(key, Normal, seconds(key.into())));
    assert_eq!((queue.next_deadline(), queue.depth()), (Some(seconds(105)), 0));
    queue.advance(seconds(105) - Duration::from_nanos(1));
    assert_eq!(run_all(&mut queue), NOTHING);
    assert_eq!(run_all_at(&mut queue, 105), [5]);
    assert_eq!(run_all_at(&mut queue, 200), [7, 8, 9]);
}

#[test]
fn time_does_not_go_back() {
    let mut queue: Queue<u32> = Queue::new();
    [10, 3].into_iter().for_each(|second| queue.advance(seconds(second)));
    queue.add_after(1, Normal, seconds(1));
    assert_eq!(queue.next_deadline(), Some(seconds(11)));
}

#[test]
fn a_delay_counts_from_its_addition_even_if_the_key_is_running() {
    let (mut queue, _) = with_running(1, Normal);
    queue.add_after(1, Normal, seconds(5));
    queue.advance(seconds(3));
    queue.done(&1);
    assert_eq!(queue.next_deadline(), Some(seconds(5)));
}

#[test]
fn a_key_gets_the_earliest_time_and_the_highest_priority_and_no_second_run() {
    let mut additions: [(Priority, u64); 3] = [(High, 9), (Low, 2), (Normal, 5)];
    for _ in 0..3 {
        additions.rotate_left(1);
        let mut queue: Queue<u32> = Queue::new();
        additions.into_iter().for_each(|(priority, delay)| queue.add_after(1, priority, seconds(delay)));
        assert_eq!(queue.next_deadline(), Some(seconds(2)));
        queue.advance(seconds(2));
        assert_eq!(queue.take().unwrap().priority, High);
        queue.done(&1);
        assert!(is_empty(&queue));
    }
}

#[test]
fn a_ready_key_moves_up_and_never_down() {
    let mut queue: Queue<u32> = Queue::new();
    for (key, priority) in [(1, Low), (2, Low), (3, Normal), (4, High), (2, High), (4, Low)] {
        queue.add(key, priority);
    }
    assert_eq!(queue.depth(), 4);
    assert_eq!(run_all(&mut queue), [4, 2, 3, 1]);
}

#[test]
fn a_key_does_not_get_back_the_place_that_it_has_left() {
    let mut queue: Queue<u32> = Queue::new();
    (1..4).for_each(|key| queue.add(key, Low));
    queue.add(1, High);
    assert_eq!(run_next(&mut queue), Some(1));
    queue.forget(&2);
    [2, 1].into_iter().for_each(|key| queue.add(key, Low));
    assert_eq!(run_all(&mut queue), [3, 2, 1]);
}

#[test]
fn the_wait_counts_from_when_a_key_was_ready() {
    let mut queue: Queue<u32> = Queue::new();
    queue.add_after(1, Low, seconds(2));
    queue.advance(seconds(5));
    queue.add(1, High);
    queue.advance(seconds(9));
    assert_eq!(queue.take().unwrap().waited, seconds(7));
}

#[test]
fn no_priority_starves_and_the_highest_gets_most_turns() {
    let mut queue: Queue<u32> = Queue::new();
    let mut next = || {
        (0..).zip([Low, Normal, High]).for_each(|(key, priority)| queue.add(key, priority));
        run_next(&mut queue)
    };
    let taken: Vec<u32> = iter::from_fn(&mut next).take(800).collect();
    assert!(taken.windows(9).all(|turns| turns.contains(&0) && turns.contains(&1)));
    assert!(taken.chunks(8).all(|turns| turns.iter().filter(|key| **key == 2).count() >= 6));
}

#[test]
fn forgetting_undoes_delayed_ready_and_uncollected_additions() {
    let mut queue: Queue<u32> = Queue::new();
    queue.add_after(1, Normal, seconds(1));
    queue.add(2, Normal);
    queue.adder().add(3, Normal);
    [3, 2, 1].iter().for_each(|key| queue.forget(key));
    assert!(is_empty(&queue));
    assert_eq!(run_all_at(&mut queue, 5), NOTHING);
}

#[test]
fn a_forgotten_key_runs_on_but_not_again() {
    let (mut queue, _) = with_running(1, Normal);
    queue.add(1, Normal);
    queue.forget(&1);
    assert!(queue.keys().eq([&1]));
    queue.done(&1);
    assert!(is_empty(&queue));
}

#[test]
fn a_key_that_is_forgotten_and_added_again_still_waits_for_its_run() {
    let (mut queue, _) = with_running(1, Normal);
    queue.forget(&1);
    queue.add(1, Normal);
    assert_eq!(run_all(&mut queue), NOTHING);
    queue.done(&1);
    assert_eq!(run_all(&mut queue), [1]);
}

#[test]
fn work_that_is_put_back_is_ready_at_once_with_its_priority_and_runs_once() {
    for is_added_meanwhile in [false, true] {
        let (mut queue, work) = with_running(1, High);
        queue.add(2, Normal);
        queue.set_debounce(seconds(1));
        if is_added_meanwhile {
            queue.add(1, Low);
        }
        queue.put_back(work);
        assert_eq!(run_all(&mut queue), [1, 2]);
        assert!(is_empty(&queue));
    }
}

#[test]
fn a_debounce_waits_for_a_quiet_period() {
    let mut queue: Queue<u32> = Queue::new();
    queue.set_debounce(seconds(10));
    queue.add(1, Normal);
    assert_eq!(run_all_at(&mut queue, 9), NOTHING);
    queue.add(1, Normal);
    assert_eq!(run_all_at(&mut queue, 18), NOTHING);
    assert_eq!(run_all_at(&mut queue, 19), [1]);
}

#[test]
fn a_key_that_keeps_being_added_runs_after_five_periods() {
    let mut queue: Queue<u32> = Queue::new();
    queue.set_debounce(seconds(10));
    let runs_at = |second: &u64| {
        let has_run: bool = run_all_at(&mut queue, *second) == [1];
        queue.add(1, Normal);
        has_run
    };
    assert_eq!(Vec::from_iter((0..160).filter(runs_at)), [50, 100, 150]);
}

#[test]
fn a_debounce_puts_off_no_ready_key_no_delay_and_no_bulk() {
    let mut queue: Queue<u32> = Queue::new();
    queue.add(1, Normal);
    queue.set_debounce(seconds(10));
    queue.add_after(2, Normal, seconds(3));
    queue.add_all(3..4, ());
    (1..4).for_each(|key| queue.add(key, Normal));
    assert_eq!(run_all(&mut queue), [1, 3]);
    assert_eq!(run_all_at(&mut queue, 3), [2]);
    assert!(is_empty(&queue));
}

#[test]
fn the_longest_durations_mean_never_and_overflow_nothing() {
    let mut queue: Queue<u32> = Queue::new();
    queue.advance(seconds(1));
    queue.set_debounce(Duration::MAX);
    queue.add(1, Normal);
    queue.add_after(2, Normal, Duration::MAX);
    assert_eq!(run_all_at(&mut queue, 500 * 365 * 86_400), NOTHING);
    queue.advance(Duration::MAX);
    assert_eq!(run_all(&mut queue), [1, 2]);
}

#[test]
fn adding_all_consumes_a_few_keys_at_a_time_and_holds_up_no_other() {
    let (mut queue, consumed): (Queue<u32>, Arc<AtomicU32>) = Default::default();
    let counter: Arc<AtomicU32> = Arc::clone(&consumed);
    queue.add_all((0..5000).inspect(move |_| _ = counter.fetch_add(1, Relaxed)), ());
    assert!(queue.collect());
    queue.add(9999, Normal);
    assert_eq!(run_next(&mut queue), Some(9999));
    assert!((1..1000).contains(&consumed.load(Relaxed)));
    assert_eq!(run_all(&mut queue), Vec::from_iter(0..5000));
    assert!(!queue.collect());
}

#[test]
fn a_take_looks_past_any_number_of_running_keys_in_bulk() {
    let (mut queue, _) = with_running(1, Normal);
    queue.add_all(iter::repeat_n(1, 1000).chain([2]), ());
    assert_eq!(run_next(&mut queue), Some(2));
}

#[test]
fn adding_all_again_and_again_reaches_the_last_key() {
    let mut queue: Queue<u32> = Queue::new();
    let mut next = || {
        queue.add_all(0..1000, ());
        run_next(&mut queue)
    };
    assert!(iter::from_fn(&mut next).take(2000).any(|key| key == 999));
}

#[test]
fn an_adder_wakes_the_owner_and_keeps_its_priority_and_delay() {
    let (mut queue, (waker, wakes)) = (Queue::<u32>::new(), counting_waker());
    let adder: Adder<u32> = queue.adder();
    for second in 1..4 {
        queue.wake_on_add(&waker);
        adder.add_after(1, Normal, seconds(1));
        adder.add(2, Low);
        adder.add(3, High);
        assert_eq!(wakes() as u64, second);
        assert_eq!(run_all(&mut queue), [3, 2]);
        assert_eq!(run_all_at(&mut queue, second), [1]);
    }
}

#[test]
fn an_adder_keeps_nothing_once_the_queue_is_dropped() {
    let (queue, key): (Queue<Arc<u32>>, Arc<u32>) = Default::default();
    let adder: Adder<Arc<u32>> = queue.adder();
    adder.add(Arc::clone(&key), Normal);
    drop(queue);
    adder.add(Arc::clone(&key), Normal);
    assert_eq!(Arc::strong_count(&key), 1);
}

#[test]
fn under_adders_on_other_threads_each_key_runs_alone_and_after_its_last_change() {
    const KEYS: usize = 50;
    const CHANGES: usize = 10_000;
    let mut queue: Queue<usize> = Queue::new();
    let values: [AtomicU32; KEYS] = array::from_fn(|_| AtomicU32::new(0));
    let mut seen: [u32; KEYS] = [0; KEYS];
    thread::scope(|scope| {
        let threads = [Low, Normal, High].map(|priority| {
            let (adder, values): (Adder<usize>, &[AtomicU32]) = (queue.adder(), &values);
            scope.spawn(move || {
                for key in (0..KEYS).cycle().take(CHANGES) {
                    values[key].fetch_add(1, Relaxed);
                    adder.add(key, priority);
                }
            })
        });
        let mut running: Vec<usize> = Vec::new();
        loop {
            let is_quiet: bool = threads.iter().all(|thread| thread.is_finished());
            let taken: Option<usize> = queue.take().map(|work| work.key);
            if let Some(key) = taken {
                assert!(!running.contains(&key), "{key} runs twice at once");
                seen[key] = values[key].load(Relaxed);
                running.push(key);
            }
            match (taken, running.len()) {
                (None, 0) if is_quiet => break,
                (None, 0) => thread::yield_now(),
                (None, _) | (_, 4) => queue.done(&running.remove(0)),
                _ => {}
            }
        }
    });
    assert_eq!(seen, [(3 * CHANGES / KEYS) as u32; KEYS]);
}
