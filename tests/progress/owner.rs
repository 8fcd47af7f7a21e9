//! The owner of a queue is frozen at each call into its keys' code, and the adders must go on.

use crate::{
    PATIENCE,
    trap::{self, Key},
};
use kube_lockfree_core::queue::{Adder, Priority, Queue, Work};
use std::{iter, sync::mpsc, thread};

#[test]
fn a_frozen_owner_stops_no_adder_and_loses_no_key() {
    let mut points: usize = 0;
    loop {
        let mut queue: Queue<Key> = Queue::new();
        let adder: Adder<Key> = queue.adder();
        (0..3).for_each(|n| adder.add(Key(n % 2), Priority::Normal));
        let (give_back, given_back) = mpsc::channel::<Queue<Key>>();
        let Some(frozen) = trap::freeze(points, move || {
            let work: Work<Key> = queue.take().unwrap();
            queue.put_back(work);
            give_back.send(queue).unwrap();
        }) else {
            break;
        };
        let (done, is_done) = mpsc::channel::<()>();
        thread::spawn(move || {
            (0..100).for_each(|n| adder.add(Key(n), Priority::Normal));
            done.send(()).ok();
        });
        let has_finished: bool = is_done.recv_timeout(PATIENCE).is_ok();
        frozen.thaw();
        assert!(has_finished, "the owner, frozen at call {points}, held up an adder");
        let mut queue: Queue<Key> = given_back.recv().unwrap();
        let mut taken: Vec<u32> = iter::from_fn(|| queue.take()).map(|work| work.key.0).collect();
        taken.sort_unstable();
        assert_eq!(taken, Vec::from_iter(0..100));
        points += 1;
    }
    assert!(points > 3);
}
