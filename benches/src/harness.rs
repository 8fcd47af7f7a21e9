//! Runs a workload on several threads and times it.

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
