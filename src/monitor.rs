//! How a test's server learns what watches and controllers do, so that it can wait until they are at rest.
//!
//! Each cache has a [`MonitorSlot`], and sends it along with its requests, as an extension that never leaves the process.
//! A real server leaves it empty, and then nothing is reported.

use crate::{Causes, ObjectKey};
use std::{
    fmt,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

/// Hears from the tasks of a cache and of its controllers, on their own threads.
pub trait Monitor: Send + Sync {
    /// What a task has yet to do is now this. `None` means that it is at rest, or has ended.
    fn on_pending(&self, task: TaskId, pending: Option<Pending>);

    /// A reconcile has ended.
    fn on_reconcile(&self, reconcile: Reconcile);
}

/// Tells the tasks that report apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TaskId(u64);

/// Work that waits for a timer or an answer, with a sentence that describes it.
#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
pub enum Pending {
    /// A reconcile has begun and not ended.
    Running(String),
    /// An object waits for a retry, a debounce or a slot.
    Queued(String),
    /// An object waits for its replica to lead.
    Standby(String),
    /// An object waits until a cache shows its writes.
    AwaitingWrites(String),
    /// A request has no answer, or must be sent again.
    Server(String),
}

/// A reconcile that has ended.
///
/// `Display` gives `App prod/web: Secret prod/tls changed`, and a reconcile equals that text. One that has failed ends in
/// its error, in parentheses.
#[derive(Clone, derive_more::Debug)]
#[debug("{:?}", self.to_string())]
pub struct Reconcile {
    /// The name of its controller, which by default is that of the kind.
    pub controller: Arc<str>,
    /// The object that was reconciled.
    pub object: ObjectKey,
    /// Why it ran.
    pub causes: Causes,
    /// The text of its error, if it has failed, panicked or timed out.
    pub error: Option<String>,
}

impl fmt::Display for Reconcile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} {}: {}",
            self.controller.escape_debug(),
            self.object.to_string().escape_debug(),
            self.causes
        )?;
        self.error.iter().try_for_each(|error| write!(f, " ({error})"))
    }
}

impl PartialEq<&str> for Reconcile {
    fn eq(&self, text: &&str) -> bool {
        *self.to_string() == **text
    }
}

/// The place for a cache's monitor. Clones are handles to the same one.
#[derive(Clone, Default)]
pub struct MonitorSlot(Arc<OnceLock<Arc<dyn Monitor>>>);

impl MonitorSlot {
    /// The first monitor stays. This waits a moment if another thread is putting that in.
    pub fn fill(&self, monitor: Arc<dyn Monitor>) {
        self.0.get_or_init(|| monitor);
    }

    /// The monitor, if there is one.
    #[inline]
    #[must_use]
    pub fn get(&self) -> Option<&dyn Monitor> {
        self.0.get().map(|monitor| &**monitor)
    }

    /// For one more task.
    #[must_use]
    pub fn reporter(&self) -> Reporter {
        static TASKS: AtomicU64 = AtomicU64::new(0);
        Reporter { slot: self.clone(), task: TaskId(TASKS.fetch_add(1, Relaxed)), reported: None }
    }
}

/// What one task reports through. Dropping it reports that the task has ended.
#[derive(Debug)]
pub struct Reporter {
    slot: MonitorSlot,
    task: TaskId,
    reported: Option<Pending>,
}

impl Reporter {
    /// Call it before the task sleeps. `pending` runs only if there is a monitor, which hears only of a difference.
    #[inline]
    pub fn report(&mut self, pending: impl FnOnce() -> Option<Pending>) {
        let Some(monitor) = self.slot.get() else { return };
        let pending = pending();
        if pending != self.reported {
            self.reported.clone_from(&pending);
            monitor.on_pending(self.task, pending);
        }
    }
}

impl Drop for Reporter {
    fn drop(&mut self) {
        self.report(|| None);
    }
}

opaque_debug!(MonitorSlot, is_filled: |it| it.get().is_some());
