//! Makes the signals of each watch that a supervisor is given.

use super::{
    handle::Status,
    info::WatchInfo,
    options::Options,
    own::OwnWatch,
    rewind::{CheckErrors, RewindCheck},
    server::Events,
    signal::{Signals, Step, signals},
    stream::CallersStream,
    timer::now,
};
use crate::object::Watchable;
use futures::stream::{BoxStream, SelectAll};
use kube_lockfree_core::{Error, ErrorKind, WatchId, coverage::Standing, monitor::MonitorSlot};
use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    task::Poll,
};

pub(super) struct Launcher<K: Watchable> {
    options: Options,
    check_errors: CheckErrors,
    monitor: MonitorSlot,
    /// By kind, as kinds may be kept in different stores.
    checks: HashMap<K::DynamicType, Weak<RewindCheck<K>>>,
    /// Drives the checks, and yields whenever one is answered.
    pub(super) answers: SelectAll<BoxStream<'static, ()>>,
}

impl<K: Watchable> Launcher<K> {
    pub(super) fn new<Owner: Watchable>(options: Options, status: &Status<Owner>) -> Self {
        Self {
            options,
            check_errors: Arc::clone(&status.check_errors),
            monitor: status.monitor.clone(),
            checks: HashMap::new(),
            answers: SelectAll::new(),
        }
    }

    pub(super) fn launch(
        &mut self,
        id: WatchId,
        info: &Arc<WatchInfo<K>>,
        stream: Option<Events<K>>,
    ) -> Signals<K> {
        let Options { staleness_limit, is_optional, .. } = self.options;
        let mut standing = Standing::new(Arc::clone(&info.name), staleness_limit, is_optional, now);
        if let Some(mut stream) = stream.map(CallersStream::new) {
            return signals(standing, move |standing, cx| stream.drive(standing, cx));
        }
        if let Some(server) = &info.server {
            if server.has_the_declared_kind() {
                let check = self.check_of(&server.dyntype);
                let mut watch =
                    OwnWatch::new((id, info), server.clone(), self.options.relist, check, &self.monitor);
                return signals(standing, move |standing, cx| watch.drive(standing, cx));
            }
            let message = format!("its Api is for another resource: {:?}", server.url);
            standing.fail(Error::new(ErrorKind::WrongKind, &info.name, message), now());
        }
        signals(standing, |_, _| Poll::<Step<K>>::Pending)
    }

    fn check_of(&mut self, kind: &K::DynamicType) -> Option<Arc<RewindCheck<K>>> {
        if let Some(check) = self.checks.get(kind).and_then(Weak::upgrade) {
            return Some(check);
        }
        let (check, answers) = RewindCheck::new(self.options.rewind_check?, Arc::clone(&self.check_errors));
        self.answers.push(answers);
        if self.checks.len() > 2 * self.answers.len() {
            self.checks.retain(|_, check| check.strong_count() > 0);
        }
        self.checks.insert(kind.clone(), Arc::downgrade(&check));
        Some(check)
    }
}
