//! A mirror of numbers, whose watches and rows the test sets by hand.

use futures::{FutureExt, future::BoxFuture};
use kube_lockfree_core::{
    Collection, Error, ErrorKind, Health, ObjectKey, WatchId,
    collection::{CollectionRef, Mirror, Node},
    coverage::{Extent, WatchChange},
    runtime::Threads,
    schedule::{Before, State, Write},
    table::{Commit, Fact, Table, Term},
};
use std::sync::{Arc, Weak};

/// Each number has the label `parity`.
#[derive(Clone)]
pub struct Numbers {
    pub table: Arc<Table<ObjectKey, Arc<u32>, u32>>,
    node: Arc<Node>,
}

pub fn facts_of(number: &u32, add: &mut dyn FnMut(Fact<'_>)) {
    add(Fact::Label("parity", ["0", "1"][*number as usize % 2]));
}

pub fn error(kind: ErrorKind) -> Error {
    Error::new(kind, &"a watch".into(), "it is so")
}

impl Numbers {
    pub fn new(lag_limit: usize) -> Self {
        let name: Arc<str> = "numbers".into();
        let table = Arc::new(Table::mirror(&name, facts_of, lag_limit));
        Self { node: Node::of_mirror(&name, &table, Weak::<NoServer>::new()), table }
    }

    /// It has yet to list.
    pub fn add_watch(&self, namespace: Option<&str>, selector: &str) -> WatchId {
        let extent = Extent {
            namespace: namespace.map(Into::into),
            selector: Some(selector.into()),
            ..Extent::default()
        };
        let watch = WatchId::unique();
        self.table.change_watch(watch, WatchChange::Added("a watch".into(), Arc::new(extent)));
        watch
    }

    pub fn commit(&self, edit: impl FnOnce(&mut Commit<ObjectKey, Arc<u32>>)) {
        let mut commit = Commit::default();
        edit(&mut commit);
        self.table.commit::<Threads>(commit).now_or_never().unwrap();
    }

    /// Makes the object one that does not deserialize, and of which only the key is known.
    pub fn spoil(&self, key: &ObjectKey) {
        let error = Error::of_object(ErrorKind::Undecodable, self.node.name(), key.as_key_ref(), "is bad");
        self.commit(|commit| commit.set_error(key.clone(), Some(error.into())));
    }
}

impl Collection for Numbers {
    type Key = ObjectKey;
    type Value = u32;
    type Row = Arc<u32>;
    type Output = u32;
    type Item<O: Send> = O;

    fn as_collection(&self) -> CollectionRef<'_, ObjectKey, Arc<u32>, u32> {
        let state_of = |_: &u32| State {
            uid: Term::of(""),
            version: None,
            has_finalizers: false,
            is_terminating: false,
        };
        CollectionRef::of_mirror(&self.table, &self.node, state_of, None)
    }

    fn output(&self, _: &ObjectKey, number: &Arc<u32>) -> Result<u32, Error> {
        Ok(**number)
    }

    fn item<O: Send>(_: &ObjectKey, output: O) -> O {
        output
    }
}

enum NoServer {}

impl Mirror for NoServer {
    fn health(&self) -> Health {
        match *self {}
    }

    fn resource(&self) -> Term {
        match *self {}
    }

    fn before(&self, _: &ObjectKey) -> Before {
        match *self {}
    }

    fn relists(&self) -> u64 {
        match *self {}
    }

    fn shows(&self, _: &Write) -> bool {
        match *self {}
    }

    fn catch_up(self: Arc<Self>, _: &Arc<Write>) -> BoxFuture<'_, ()> {
        match *self {}
    }
}
