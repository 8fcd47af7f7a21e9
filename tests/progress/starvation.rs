//! A write that keeps losing asks the others for help.

use cpu_time::ProcessTime;
use kube_lockfree_core::{Feed, FeedEvent, RefIndex, SnapshotMap, Subscription};
use std::{
    iter,
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    thread,
    time::Duration,
};

/// Runs `large` while `small` is repeated, and requires it to finish first.
fn finishes_beside(small: impl Fn(u32) + Sync, large: impl FnOnce()) {
    let (has_started, is_done) = (AtomicBool::new(false), AtomicBool::new(false));
    // CPU time, as a busy machine may hardly run this process at all.
    let start = ProcessTime::now();
    thread::scope(|scope| {
        scope.spawn(|| {
            for round in (0..).take_while(|_| !is_done.load(SeqCst)) {
                assert!(start.elapsed() < Duration::from_secs(60), "the large write starved");
                small(round);
                has_started.store(true, SeqCst);
            }
        });
        while !has_started.load(SeqCst) {
            thread::yield_now();
        }
        large();
        is_done.store(true, SeqCst);
    });
}

#[test]
fn a_batch_of_100_000_completes_beside_a_continuous_small_writer() {
    let map: SnapshotMap<u32, u32> = SnapshotMap::new();
    finishes_beside(
        |round| _ = map.insert(u32::MAX, round),
        || map.apply((0..100_000).map(|key| (key, key)).collect()),
    );
    assert_eq!(map.len(), 100_001);
}

#[test]
fn removing_a_target_with_100_000_owners_completes_beside_a_continuous_small_writer() {
    let index: RefIndex<u32, u32> = (0..100_000).map(|owner| (owner, 0)).collect();
    finishes_beside(
        |round| _ = index.replace(u32::MAX, [round + 1]),
        || assert_eq!(index.remove_target(&0).len(), 100_000),
    );
    assert_eq!(index.len(), 1);
}

#[test]
fn writes_of_other_keys_make_no_update_run_again() {
    let map: SnapshotMap<u32, u32> = (0..100).map(|key| (key, 0)).collect();
    let runs = AtomicUsize::new(0);
    map.update(0, |_| {
        runs.fetch_add(1, SeqCst);
        (1..200).for_each(|other| _ = map.insert(other, 1));
        Some(7)
    });
    assert_eq!((runs.load(SeqCst), map.get(&0), map.len()), (1, Some(7), 200));
}

const LOSSES: usize = 3;

/// Adds 100 to a feed. Its own thread is overtaken three times, and then meets `once_announced`.
fn overtaken(feed: &Arc<Feed<u32, u32>>, once_announced: fn(&Arc<Feed<u32, u32>>) -> bool) -> bool {
    let (shared, runs, owner) = (Arc::clone(feed), AtomicUsize::new(0), thread::current().id());
    feed.update(move |total| {
        if thread::current().id() == owner {
            if runs.fetch_add(1, SeqCst) < LOSSES {
                add_one_elsewhere(&shared);
            } else if !once_announced(&shared) {
                return None;
            }
        }
        Some((total + 100, vec![100]))
    })
}

fn add_one_elsewhere(feed: &Arc<Feed<u32, u32>>) -> bool {
    let feed = Arc::clone(feed);
    thread::spawn(move || feed.update(|total| Some((total + 1, vec![1])))).join().unwrap()
}

#[test]
fn an_announced_write_whose_thread_is_frozen_is_finished_once_by_the_next_writer() {
    let feed = Arc::new(Feed::new(0));
    let mut subscription = feed.subscribe();
    assert!(overtaken(&feed, add_one_elsewhere));
    let changes = iter::from_fn(|| subscription.try_next()).filter_map(|event| match event {
        FeedEvent::Change(change) => Some(change),
        _ => None,
    });
    assert_eq!((feed.snapshot(), Vec::from_iter(changes)), (104, vec![1, 1, 1, 100, 1]));
}

#[test]
fn an_announced_write_that_nobody_helps_commits_itself() {
    let feed = Arc::new(Feed::new(0));
    assert!(overtaken(&feed, |_| true));
    assert_eq!(feed.snapshot(), 103);
}

#[test]
fn an_announced_write_that_panics_or_declines_is_withdrawn() {
    let feed = Arc::new(Feed::new(0));
    catch_unwind(AssertUnwindSafe(|| overtaken(&feed, |_| resume_unwind(Box::new(()))))).unwrap_err();
    assert!(add_one_elsewhere(&feed) && !overtaken(&feed, |_| false) && add_one_elsewhere(&feed));
    assert_eq!(feed.snapshot(), 8);
}

/// Writes to its feed when it is dropped, as a subscription or a cache's task does.
struct WritesOnDrop(Arc<Feed<u32, u32>>);

impl Drop for WritesOnDrop {
    fn drop(&mut self) {
        self.0.update(|total| Some((total + 10, vec![10])));
    }
}

#[test]
fn an_announced_write_that_panics_in_an_unwinding_helper_aborts_nothing_and_is_not_lost() {
    let feed: Arc<Feed<u32, u32>> = Arc::new(Feed::new(0));
    let (shared, runs, owner) = (Arc::clone(&feed), AtomicUsize::new(0), thread::current().id());
    let has_written = feed.update(move |total| {
        if thread::current().id() != owner {
            resume_unwind(Box::new("in the helper"));
        }
        match runs.fetch_add(1, SeqCst) {
            ..LOSSES => _ = add_one_elsewhere(&shared),
            LOSSES => {
                let helper = WritesOnDrop(Arc::clone(&shared));
                let unwind = move || {
                    let _helper = helper;
                    resume_unwind(Box::new("its own"))
                };
                thread::spawn(unwind).join().unwrap_err();
            }
            _ => {}
        }
        Some((total + 100, vec![100]))
    });
    assert!(has_written);
    assert_eq!(feed.snapshot(), 113);
}

/// A state that cannot be cloned once its flag is set.
struct Brittle(u32, Arc<AtomicBool>);

impl Clone for Brittle {
    fn clone(&self) -> Self {
        if self.1.load(SeqCst) {
            resume_unwind(Box::new("in clone"));
        }
        Self(self.0, Arc::clone(&self.1))
    }
}

#[test]
fn withdrawing_an_announced_write_runs_no_code_that_could_panic_again() {
    let feed: Arc<Feed<Brittle, ()>> = Arc::new(Feed::new(Brittle(0, Arc::default())));
    let add_one = |state: &Brittle| Some((Brittle(state.0 + 1, Arc::clone(&state.1)), Vec::new()));
    let (shared, runs) = (Arc::clone(&feed), AtomicUsize::new(0));
    let clone_when_announced = move |state: &Brittle| {
        if runs.fetch_add(1, SeqCst) < LOSSES {
            shared.update(add_one);
        } else {
            state.1.store(true, SeqCst);
        }
        Some((state.clone(), Vec::new()))
    };
    catch_unwind(AssertUnwindSafe(|| feed.update(clone_when_announced))).unwrap_err();
    assert!(feed.update(add_one));
    assert_eq!(feed.read(|state| state.0), 4);
}

#[test]
fn a_subscriber_makes_no_writer_retry() {
    let feed: Feed<u32, u32> = Feed::new(0);
    let subscription = Mutex::new(feed.subscribe());
    feed.update(|_| Some((1, vec![1])));
    let runs = Arc::new(AtomicUsize::new(0));
    let counted = Arc::clone(&runs);
    feed.update(move |_| {
        counted.fetch_add(1, SeqCst);
        while subscription.lock().unwrap().try_next().is_some() {}
        Some((2, vec![2]))
    });
    assert_eq!((runs.load(SeqCst), feed.snapshot()), (1, 2));
}

#[test]
fn a_subscriber_leaves_an_announced_write_to_the_writers() {
    static SUBSCRIPTION: Mutex<Option<Subscription<u32, u32>>> = Mutex::new(None);
    let feed = Arc::new(Feed::new(0));
    *SUBSCRIPTION.lock().unwrap() = Some(feed.subscribe());
    overtaken(&feed, |feed| {
        let drain = || iter::from_fn(|| SUBSCRIPTION.lock().unwrap().as_mut()?.try_next()).count();
        assert_eq!(thread::spawn(drain).join().unwrap(), 1 + LOSSES);
        assert_eq!(feed.snapshot(), 3);
        true
    });
    assert_eq!(feed.snapshot(), 103);
}
