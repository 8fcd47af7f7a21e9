//! What a scheduler's owner shares with its workers.

use crate::{beside, model};
use loom::thread;
use modelled_core::{
    FeedEvent, ObjectKey, ResourceVersion,
    schedule::{Cause, Effect, Ending, Jobs, Run, Scheduler, State, Transition, Write},
    table::{Table, TableSubscription, Term},
};
use std::{iter, sync::Arc, time::Duration};

#[test]
fn two_workers_take_each_job_once_and_in_order() {
    model(|| {
        let jobs: Arc<Jobs<u8>> = Arc::new((0..3).collect());
        let work = |jobs: &Jobs<u8>| Vec::from_iter(iter::from_fn(|| jobs.take()));
        let other = beside(&jobs, work);
        let mine: Vec<u8> = work(&jobs);
        assert_eq!(jobs.left(), 0, "a worker stopped while jobs were left");
        let shares: [Vec<u8>; 2] = [mine, other()];
        assert!(shares.iter().all(|share| share.is_sorted()));
        let mut all: Vec<u8> = shares.concat();
        all.sort_unstable();
        assert_eq!(all, [0, 1, 2]);
    });
}

#[derive(Clone, PartialEq)]
struct Unexplained;

impl Cause for Unexplained {
    fn into_echo(self) -> Self {
        self
    }
}

fn key(name: &str) -> ObjectKey {
    ObjectKey::new("", name)
}

fn state(version: &str) -> State {
    let version: Option<ResourceVersion> = Some(ResourceVersion::new(version));
    State { uid: Term::of("uid"), version, has_finalizers: false, is_terminating: false }
}

/// Its one row holds the version of "child".
type Cache = Table<u8, &'static str>;

struct Owner {
    scheduler: Scheduler<Unexplained>,
    changes: TableSubscription<u8, &'static str>,
}

impl Owner {
    fn collect(&mut self) {
        for event in iter::from_fn(|| self.changes.try_next()) {
            let FeedEvent::Change(change) = event else { continue };
            let [old, new] = [change.old_value(), change.new_value()].map(|it| it.copied().map(state));
            let transition: Transition =
                Transition { resource: Term::of("rows"), key: key("child"), old, new };
            self.scheduler.wake(&change, || Some(transition), || Unexplained);
        }
    }
}

/// The worker stands in for the watch too, so the echo comes between the announcement and the answer. So does another
/// writer's change, if there is one.
fn runs_again_after_a_create(is_changed_by_another: bool) -> bool {
    let cache: Arc<Cache> = Arc::default();
    let mut owner: Owner =
        Owner { scheduler: Scheduler::new(Duration::ZERO, true), changes: cache.subscribe() };
    owner.scheduler.trigger(&[key("app")], None, || None, || Unexplained);
    let work = owner.scheduler.take().unwrap();
    let run: Arc<Run<Unexplained>> = owner.scheduler.begin(work, |_| Unexplained);
    run.reads.get(&cache, &0);
    let worker = beside(&cache, move |cache| {
        run.writes.announce();
        cache.insert(0, "1");
        if is_changed_by_another {
            cache.insert(0, "2");
        }
        // Loom cannot see the log's lock, so it would never let the owner in before the answer.
        thread::yield_now();
        let (resource, effect) = (Term::of("rows"), Effect::Created(state("1")));
        run.writes.note(Write { resource, key: key("child"), effect, before: Default::default() });
    });
    owner.collect();
    worker();
    owner.scheduler.end(&key("app"), Ending::Succeeded(None));
    owner.collect();
    owner.scheduler.take().is_some()
}

#[test]
fn an_echo_against_its_answer_is_skipped() {
    model(|| assert!(!runs_again_after_a_create(false)));
}

#[test]
fn a_change_behind_an_echo_is_not_lost() {
    model(|| assert!(runs_again_after_a_create(true)));
}
