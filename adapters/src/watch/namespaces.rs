//! A *follower*: a watch of Namespaces that keeps a watch of objects in each of them.
//!
//! It has a place among the other watches, so its lists, failures and lapses count as theirs do. It counts as listed
//! only after it has added a watch for each namespace of its first list, so nothing is ready in between.

use super::{
    handle::{NamespaceMeta, Status},
    info::WatchInfo,
    launch::Launcher,
    options::Options,
    server::Server,
    signal::{Signal, Signals},
};
use crate::object::{Arrival, Watchable};
use futures::{StreamExt, stream};
use kube_lockfree_core::{
    Error, ErrorKind, WatchId,
    coverage::{Report, WatchChange},
    ledger::{Incoming, Record},
};
use std::{
    collections::{HashMap, HashSet, VecDeque},
    mem,
    sync::Arc,
    task::{Context, Poll, ready},
};

enum Task {
    Add(String),
    Remove(String),
    EndList,
}

struct Follower<K: Watchable> {
    status: Arc<Status<K>>,
    info: Arc<WatchInfo<K>>,
    template: Server<K>,
    watches: HashMap<String, WatchId>,
    /// The names in the list under way.
    listed: HashSet<String>,
    tasks: VecDeque<Task>,
}

pub(super) fn follow<K: Watchable>(
    status: &Arc<Status<K>>,
    (id, info): (WatchId, &Arc<WatchInfo<K>>),
    (namespaces, template): (WatchInfo<NamespaceMeta>, Server<K>),
) -> Signals<K> {
    let mut launcher = Launcher::new(Options { is_optional: false, ..status.options }, status);
    let namespaces = Arc::new(namespaces);
    let mut signals = launcher.launch(id, &namespaces, None);
    let mut follower = Follower {
        status: Arc::clone(status),
        info: Arc::clone(info),
        template,
        watches: HashMap::new(),
        listed: HashSet::new(),
        tasks: VecDeque::new(),
    };
    let next = move |cx: &mut Context<'_>| {
        while let Poll::Ready(Some(())) = launcher.answers.poll_next_unpin(cx) {}
        if follower.info.must_relist.take(cx) {
            namespaces.relist();
        }
        loop {
            if let Some(signal) = follower.work() {
                return Poll::Ready(Some(signal));
            }
            match ready!(signals.poll_next_unpin(cx)) {
                Some(Signal::Record(Ok(record))) => follower.plan(record),
                Some(Signal::Record(Err(error))) => return Poll::Ready(Some(Signal::Record(Err(error)))),
                Some(Signal::Report(report)) => return Poll::Ready(Some(Signal::Report(report))),
                Some(Signal::Added(..) | Signal::Removed(_)) | None => return Poll::Ready(None),
            }
        }
    };
    stream::poll_fn(next).boxed()
}

impl<K: Watchable> Follower<K> {
    fn plan(&mut self, record: Record<Arrival<NamespaceMeta>>) {
        match record {
            Record::Init | Record::Interrupted | Record::Rewound => self.listed.clear(),
            Record::InitApply(namespace) => _ = self.listed.insert(namespace.key().name.into()),
            Record::InitDone => {
                let listed = mem::take(&mut self.listed);
                let gone = self.watches.keys().filter(|name| !listed.contains(*name));
                self.tasks.extend(gone.cloned().map(Task::Remove));
                self.tasks.extend(listed.into_iter().map(Task::Add).chain([Task::EndList]));
            }
            Record::Apply(namespace) => self.tasks.push_back(Task::Add(namespace.key().name.into())),
            Record::Delete(namespace) => self.tasks.push_back(Task::Remove(namespace.key().name.into())),
        }
    }

    fn work(&mut self) -> Option<Signal<K>> {
        loop {
            return Some(match self.tasks.pop_front()? {
                Task::Add(name) if self.watches.contains_key(&name) => continue,
                // It goes into a URL.
                Task::Add(name) if !name.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'-') => {
                    let message = format!("{name:?} is no name for a namespace");
                    return Some(Signal::Record(Err(Error::new(
                        ErrorKind::Unnamed,
                        &self.info.name,
                        message,
                    ))));
                }
                Task::Add(name) => {
                    let info = Arc::new(WatchInfo::of(self.template.within(&name)));
                    let id = self.status.add(&info);
                    self.watches.insert(name, id);
                    Signal::Added(id, info)
                }
                Task::Remove(name) => match self.watches.remove(&name) {
                    Some(id) => Signal::Removed(id),
                    None => continue,
                },
                Task::EndList => Signal::Report(Report::Changed(WatchChange::Listed)),
            });
        }
    }
}
