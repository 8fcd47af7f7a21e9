//! What this crate needs from an async runtime. Start at [`Runtime`].

use futures::{executor::block_on, future::BoxFuture};
use std::{
    future::ready,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

/// How long work of unknown cost, such as a caller's function, goes on between two pauses.
const TIME_SLICE: Duration = Duration::from_millis(2);

/// Runs the tasks of [derived collections](crate::derived), and lets large jobs share a thread with other tasks.
///
/// [`Threads`] needs no async runtime, and `kube-lockfree` has one for Tokio.
pub trait Runtime: 'static {
    /// Starts a task.
    fn spawn(task: BoxFuture<'static, ()>);

    /// Lets the other tasks of this thread run.
    fn pause() -> impl Future<Output = ()> + Send {
        ready(())
    }

    /// Frees `garbage`, which may be all that holds this many rows.
    fn discard(garbage: impl Send + 'static, _rows: usize) {
        drop(garbage);
    }

    /// A function that hears of each round of the derived collection with this name, and gets `None` at its end.
    fn observer(_name: &Arc<str>) -> Observer {
        Box::new(|_| ())
    }
}

/// From [`Runtime::observer`].
pub type Observer = Box<dyn FnMut(Option<&Round>) + Send>;

/// What a derived collection did to catch up with its inputs, and how it stands afterwards.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Round {
    /// How often its function ran.
    pub runs: u64,
    /// How long the round took.
    pub took: Duration,
    /// Its number of rows.
    pub rows: usize,
    /// Its number of source rows that have failed.
    pub failures: usize,
    /// Its number of keys that several rows claim.
    pub conflicts: usize,
    /// Whether it is ready.
    pub is_ready: bool,
}

/// Gives each task a thread of its own.
#[derive(Debug)]
pub enum Threads {}

impl Runtime for Threads {
    fn spawn(task: BoxFuture<'static, ()>) {
        thread::spawn(|| block_on(task));
    }
}

/// Pauses a loop by the real clock, which runs even where a test has paused the runtime's.
#[derive(Debug)]
pub struct TimeSlice(Instant);

impl TimeSlice {
    /// Begins a slice of 2 ms.
    pub fn start() -> Self {
        Self(Instant::now() + TIME_SLICE)
    }

    /// If the slice is over, pauses and begins the next.
    pub async fn step<R: Runtime>(&mut self) {
        if Instant::now() >= self.0 {
            R::pause().await;
            *self = Self::start();
        }
    }
}
