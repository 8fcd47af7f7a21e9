//! Runs a workload on several threads and times it.

use crate::IS_SMOKE_TEST;
use std::{
    hint::spin_loop,
    ops::Range,
    sync::{
        Barrier,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

const ROUNDS: usize = if IS_SMOKE_TEST { 1 } else { 9 };
const SECONDS_PER_RUN: f64 = if IS_SMOKE_TEST { 0.001 } else { 0.15 };

/// Does about this many operations on this many threads, and gives the nanoseconds that one costs:
/// wall time over operations, or a percentile in the latency cases.
pub type Workload = Box<dyn FnMut(usize, usize) -> f64>;

/// A name, and how to set its workload up.
pub type Contender = (&'static str, fn() -> Workload);

/// One piece of work, and everyone who can do it.
#[derive(Debug)]
pub struct Case {
    /// Its name in reports.
    pub name: &'static str,
    /// The thread counts at which it means something.
    pub threads: Range<usize>,
    /// The fewest operations that give a sound figure.
    pub least_operations: usize,
    /// Ours comes first.
    pub contenders: Vec<Contender>,
}

impl Case {
    /// Of 1, 2, 8 and the powers of two up to the core count, those that suit this case.
    pub fn thread_counts(&self) -> Vec<usize> {
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let is_wanted =
            |count: &usize| [1, 2, 8, cores].contains(count) || (count.is_power_of_two() && *count < cores);
        (1..=cores.max(8)).filter(is_wanted).filter(|count| self.threads.contains(count)).collect()
    }

    /// For each thread count, the contenders' costs: in their order, and round after round.
    pub fn measure(&self) -> Vec<(usize, Vec<f64>)> {
        let mut workloads = Vec::from_iter(self.contenders.iter().map(|(_, set_up)| (set_up(), 0)));
        let measure = |threads: usize| {
            for (workload, operations) in &mut workloads {
                *operations = calibrate(workload, self.least_operations, threads);
            }
            let mut costs: Vec<f64> = Vec::new();
            for _ in 0..ROUNDS {
                costs.extend(
                    workloads.iter_mut().map(|(workload, operations)| workload(*operations, threads)),
                );
            }
            (threads, costs)
        };
        self.thread_counts().into_iter().map(measure).collect()
    }
}

/// Finds how many operations fill a run, and warms the workload up on the way.
fn calibrate(workload: &mut Workload, least: usize, threads: usize) -> usize {
    let mut operations = least;
    loop {
        let started = Instant::now();
        workload(operations, threads);
        let share_of_a_run = started.elapsed().as_secs_f64() / SECONDS_PER_RUN;
        if share_of_a_run > 0.5 {
            return least.max((operations as f64 / share_of_a_run) as usize);
        }
        operations *= 2;
    }
}

/// Hands out operation numbers in batches, going on from where the last run ended.
#[derive(Default)]
pub(crate) struct Tickets(AtomicUsize);

impl Tickets {
    /// Calls `work(batch)` until `operations` are done, and gives the nanoseconds for each.
    pub(crate) fn run(
        &mut self,
        threads: usize,
        operations: usize,
        work: impl Fn(Range<usize>) + Sync,
    ) -> f64 {
        let end = *self.0.get_mut() + operations;
        let (batch, start) = ((operations / threads / 16).clamp(1, 1024), Barrier::new(threads));
        let worker = || {
            start.wait();
            let started = Instant::now();
            loop {
                let first = self.0.fetch_add(batch, Relaxed);
                if first >= end {
                    return (started, Instant::now());
                }
                work(first..end.min(first + batch));
            }
        };
        let spans: Vec<(Instant, Instant)> = thread::scope(|scope| {
            let workers = Vec::from_iter((0..threads).map(|_| scope.spawn(worker)));
            workers.into_iter().map(|worker| worker.join().unwrap()).collect()
        });
        *self.0.get_mut() = end;
        let elapsed =
            spans.iter().map(|span| span.1).max().unwrap() - spans.iter().map(|span| span.0).min().unwrap();
        elapsed.as_nanos() as f64 / operations as f64
    }
}

/// Repeats `background` on its own thread for as long as `measure` runs.
pub(crate) fn beside(mut background: impl FnMut() + Send, measure: impl FnOnce() -> f64) -> f64 {
    let (is_done, start) = (AtomicBool::new(false), Barrier::new(2));
    thread::scope(|scope| {
        scope.spawn(|| {
            start.wait();
            while !is_done.load(Relaxed) {
                background();
            }
        });
        start.wait();
        let cost = measure();
        is_done.store(true, Relaxed);
        cost
    })
}

/// Makes each call of `work` begin `period` after the one before, or at once if that took longer.
pub(crate) fn paced(period: Duration, mut work: impl FnMut() + Send) -> impl FnMut() + Send {
    move || {
        let next = Instant::now() + period;
        work();
        spin_until(next);
    }
}

fn spin_until(deadline: Instant) {
    while Instant::now() < deadline {
        spin_loop();
    }
}

/// The 99.9th percentile of `operation` in nanoseconds, with `pause` between calls. `prepare` is not timed.
pub(crate) fn tail<T>(
    samples: usize,
    pause: Duration,
    mut prepare: impl FnMut(usize) -> T,
    mut operation: impl FnMut(T),
) -> f64 {
    let time = |sample: usize| {
        let (resume, input) = (Instant::now() + pause, prepare(sample));
        spin_until(resume);
        let started = Instant::now();
        operation(input);
        started.elapsed()
    };
    let mut latencies = Vec::from_iter((0..samples).map(time));
    latencies.sort_unstable();
    latencies[(samples - 1) * 999 / 1000].as_nanos() as f64
}
