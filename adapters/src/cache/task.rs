//! The task that runs a cache, and says so when it cannot go on.

use super::intake::Intake;
use crate::{object::Watchable, watch::Supervisor};
use std::thread;

pub(super) struct Task<K: Watchable>(pub(super) Supervisor<K, Intake<K>>);

impl<K: Watchable> Task<K> {
    pub(super) async fn run(mut self) {
        while self.0.has_handles() && !self.0.has_a_stream_ended {
            self.0.step().await;
            // A stream that is always ready must not keep the thread.
            tokio::task::consume_budget().await;
        }
    }
}

impl<K: Watchable> Drop for Task<K> {
    fn drop(&mut self) {
        let Self(supervisor) = self;
        let fault = if thread::panicking() {
            Some("its stream panicked")
        } else {
            supervisor.has_a_stream_ended.then_some("its watch stream ended")
        };
        if fault.is_some() || supervisor.has_handles() {
            supervisor.status.objects.stop_with_task(&supervisor.status.name, fault);
        }
    }
}
