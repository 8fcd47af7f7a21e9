//! The task that runs a cache, and says so when it cannot go on.

use super::intake::Intake;
use crate::{
    error::{Error, ErrorKind},
    object::Watchable,
    watch::Supervisor,
};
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
            Some("a transform, index function or stream panicked")
        } else {
            supervisor.has_a_stream_ended.then_some("its watch stream ended")
        };
        if fault.is_none() && !supervisor.has_handles() {
            return;
        }
        let (name, reason) = (&supervisor.status.name, fault.unwrap_or("its runtime shut down"));
        let error = Error::new(ErrorKind::Stopped, name, format!("the cache stopped: {reason}"));
        // A runtime shuts down whenever a program exits, which is nothing to raise an alarm for.
        if fault.is_some() {
            tracing::error!(source = %name, %error, "cache stopped");
        }
        // In this order: a subscriber that meets the end looks for the reason.
        supervisor.status.coverage.mark_stopped(error);
        supervisor.consumer.objects().close();
    }
}
