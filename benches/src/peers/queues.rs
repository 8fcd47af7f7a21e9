//! Our work queue, and one that is built as client-go's is.

use super::Mutex;
use crate::keys::Key;
use hashbrown::HashSet;
use kube_lockfree::{
    DefaultHashBuilder,
    queue::{Adder, Priority, Queue},
};
use std::{collections::VecDeque, sync::Arc};

/// The taking end of a queue that holds each key once, and runs none twice at once.
pub trait WorkQueue: Sized + 'static {
    /// The end that other threads add to.
    type Adder: Sync;

    /// An empty queue.
    fn open() -> (Self::Adder, Self);
    /// Adds a key, unless it is queued.
    fn add(adder: &Self::Adder, key: &Key);
    /// Takes a key, works on it and says that it is done, if more than `backlog` are queued.
    fn work_on_one(&mut self, backlog: usize, work: impl FnOnce(&Key)) -> bool;
}

impl WorkQueue for Queue<Key> {
    type Adder = Adder<Key>;

    fn open() -> (Adder<Key>, Self) {
        let queue = Self::new();
        (queue.adder(), queue)
    }

    fn add(adder: &Adder<Key>, key: &Key) {
        adder.add(Key::clone(key), Priority::Normal);
    }

    fn work_on_one(&mut self, backlog: usize, work: impl FnOnce(&Key)) -> bool {
        if self.depth() <= backlog {
            self.collect();
            return self.depth() > backlog && self.work_on_one(backlog, work);
        }
        let Some(taken) = self.take() else { return false };
        work(&taken.key);
        self.done(&taken.key);
        true
    }
}

/// The keys in order, those that need work, and those that are being worked on. It has no delays or priorities.
#[derive(Debug, Default)]
pub struct LockedQueue {
    queue: VecDeque<Key>,
    dirty: HashSet<Key, DefaultHashBuilder>,
    processing: HashSet<Key, DefaultHashBuilder>,
}

impl WorkQueue for Arc<Mutex<LockedQueue>> {
    type Adder = Self;

    fn open() -> (Self, Self) {
        let queue = Self::default();
        (Arc::clone(&queue), queue)
    }

    fn add(adder: &Self, key: &Key) {
        let LockedQueue { queue, dirty, processing } = &mut *adder.lock().unwrap();
        if !dirty.contains(key) {
            dirty.insert(Key::clone(key));
            if !processing.contains(key) {
                queue.push_back(Key::clone(key));
            }
        }
    }

    fn work_on_one(&mut self, backlog: usize, work: impl FnOnce(&Key)) -> bool {
        let key = {
            let LockedQueue { queue, dirty, processing } = &mut *self.lock().unwrap();
            let Some(key) = (queue.len() > backlog).then(|| queue.pop_front()).flatten() else {
                return false;
            };
            processing.extend(dirty.take(&key));
            key
        };
        work(&key);
        let LockedQueue { queue, dirty, processing } = &mut *self.lock().unwrap();
        processing.remove(&key);
        if dirty.contains(&key) {
            queue.push_back(key);
        }
        true
    }
}
