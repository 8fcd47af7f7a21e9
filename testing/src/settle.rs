//! Waits until the operator is at rest.
//!
//! 1. Wait until no task can run. Derived views, and whatever the operator has spawned, need nothing more.
//! 2. Each watch and controller reports what it has *pending*, which is work that waits for a timer or an answer. With
//!    none, that is rest. Otherwise let time pass until somebody reports or requests something, and go back to step 1.
//!
//! A loop that never lets the runtime go idle is found by counting, and a slower one by the time that it takes.

use crate::{
    Cluster, Connection, Error,
    activity::{Log, Repetition},
    idle::{Pause, idle},
    lock,
};
use kube_lockfree_core::monitor::Pending;
use std::time::Duration;
use tokio::time::{Instant, sleep_until};

/// On Tokio's clock. It is twice the longest backoff.
const LONGEST_UNREST: Duration = Duration::from_secs(600);

const LONGEST_REAL_WAIT: Duration = Duration::from_secs(60);

/// A replica that is going to lead does so well within this, and a reconcile that a lagging watch does not hold up ends.
const GRACE: Duration = Duration::from_secs(30);

const MOST_REPETITIONS: usize = 1000;

/// So many of the things that are pending are named.
const MOST_NAMED: usize = 5;

impl Cluster {
    /// Waits until the operator is at rest: no task can run, each cache has listed and is watching, and no object is being
    /// reconciled or waits for a retry or a debounce.
    ///
    /// An object that waits for a [lagging](Self::lag) watch to bring its own write is at rest. A reconcile that is under
    /// way beside such a watch gets 30 s to end, as it may be waiting for that too. A controller that stands by gets 30 s to
    /// become the leader.
    ///
    /// On a current-thread runtime, paused or not, it moves Tokio's clock on through backoffs, so they take no real time.
    /// It leaves a clock that is not paused alone while a reconcile runs, which may be waiting for real I/O. A runtime with
    /// worker threads waits everything out.
    ///
    /// It does not wait for requeues, or for your own timers. Call `tokio::time::sleep` on a paused clock to
    /// let those fire. On one thread, it also waits for each `spawn_blocking` to end.
    ///
    /// # Errors
    /// - [`Error::NotAtRest`] once an object has been reconciled or written 1,000 times, or after 10 minutes on Tokio's
    ///   clock or a minute of real time. It names the object and its causes, or what else is pending. A refusal that
    ///   stands keeps a cache retrying, and so ends this way too.
    /// - [`Error::Unmodelled`] if a client has asked for something that this server does not model, since the last call.
    ///
    /// # Panics
    /// Outside a Tokio runtime.
    pub async fn settle(&self) -> Result<(), Error> {
        let (activity, mut changes) = (&self.0.activity, self.0.activity.changes.subscribe());
        let (deadline, began) = (Instant::now() + LONGEST_UNREST, std::time::Instant::now());
        let grace_ends = Instant::now() + GRACE;
        lock(&activity.log).forget_repetitions(|_| true);
        // Held over the changes of one burst, as pausing and resuming at each would make the clock jump.
        let mut pause: Option<Pause> = None;
        loop {
            lock(&activity.log).check()?;
            let real_time_left = LONGEST_REAL_WAIT.saturating_sub(began.elapsed());
            if Instant::now() >= deadline || real_time_left.is_zero() {
                return Err(Error::NotAtRest(lock(&activity.log).describe()));
            }
            pause.get_or_insert_with(Pause::begin);
            tokio::select! {
                biased;
                _ = changes.changed() => continue,
                () = idle() => {}
            }
            let is_lagging = self.server().connections.iter().any(Connection::is_behind);
            let may_wait_for_io = {
                let mut log = lock(&activity.log);
                log.forget_repetitions(|what| matches!(what, Repetition::Reconcile(.., true)));
                let rests = |pending: &Pending| match pending {
                    Pending::AwaitingWrites(_) => is_lagging,
                    Pending::Standby(_) => Instant::now() >= grace_ends,
                    Pending::Running(_) => is_lagging && Instant::now() >= grace_ends,
                    Pending::Queued(_) | Pending::Server(_) => false,
                };
                if log.pending.values().all(rests) && !changes.has_changed().unwrap_or(false) {
                    return log.check();
                }
                let any = |is_it: fn(&Pending) -> bool| log.pending.values().any(is_it);
                any(|it| matches!(it, Pending::Running(_)))
                    && !any(|it| matches!(it, Pending::Server(_)))
                    && !is_lagging
            };
            if may_wait_for_io {
                pause = None;
            }
            let next_look = if Instant::now() < grace_ends { grace_ends } else { deadline };
            tokio::select! {
                biased;
                _ = changes.changed() => {}
                () = sleep_until(next_look.min(Instant::now() + real_time_left)) => {}
            }
        }
    }
}

impl Log {
    fn forget_repetitions(&mut self, is_forgotten: impl Fn(&Repetition) -> bool) {
        self.tallies.retain(|what, _| !is_forgotten(what));
        self.most_repeated.take_if(|(_, what)| is_forgotten(what));
    }

    fn check(&mut self) -> Result<(), Error> {
        if let Some(message) = self.unmodelled.take() {
            return Err(Error::Unmodelled(message));
        }
        match self.most_repeated {
            Some((MOST_REPETITIONS.., _)) => Err(Error::NotAtRest(self.describe())),
            _ => Ok(()),
        }
    }

    /// What has been repeated most, and what is pending.
    fn describe(&self) -> String {
        let most = |is_write: bool, noun: &str| {
            let tallies =
                self.tallies.iter().filter(|(what, _)| matches!(what, Repetition::Write(_)) == is_write);
            let (_, tally) =
                tallies.max_by_key(|(_, tally)| tally.count).filter(|(_, tally)| tally.count > 1)?;
            Some(format!("{} {noun} of one object, the last of them: {}", tally.count, tally.last))
        };
        let pending = self.pending.values().take(MOST_NAMED).map(ToString::to_string);
        let lines = [most(false, "reconciles"), most(true, "writes")].into_iter().flatten().chain(pending);
        String::from_iter(lines.map(|line| format!("\n- {line}")))
    }
}
