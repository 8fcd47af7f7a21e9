//! Keeps large jobs from holding the runtime's thread.

use tokio::{runtime::Handle, task};

/// How many objects are copied or freed between two yields.
pub(crate) const SLICE: usize = 128;

/// Frees `garbage`, on one of Tokio's blocking threads if it may be all that holds many `objects`.
pub(crate) fn discard(garbage: impl Send + 'static, objects: usize) {
    if objects > 8 * SLICE
        && let Ok(runtime) = Handle::try_current()
    {
        runtime.spawn_blocking(move || drop(garbage));
    }
}

/// Counts the objects that a loop handles, and yields after each slice.
#[derive(Default)]
pub(crate) struct Pace(usize);

impl Pace {
    pub(crate) async fn step(&mut self) {
        self.0 += 1;
        if self.0.is_multiple_of(SLICE) {
            task::yield_now().await;
        }
    }
}
