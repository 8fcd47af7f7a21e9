//! Lock-freedom, shown: a thread is frozen, or made to panic, at each call that an operation makes
//! into its caller's code, and everyone else must go on.

mod owner;
mod starvation;
mod subjects;
mod trap;

use std::{
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    sync::{Arc, mpsc},
    thread,
    time::Duration,
};
use subjects::{Additions, Index, Locked, MANY, Map, Readers, Rows, Set, Subject, Versions};

const PATIENCE: Duration = Duration::from_secs(20);

/// Returns the number of points at which a thread was frozen, or the first that held the others up.
fn freeze_everywhere<S: Subject>(patience: Duration) -> Result<usize, String> {
    let mut points = 0;
    for operation in 0..S::OPERATIONS {
        for call in 0.. {
            let subject = Arc::new(S::filled());
            let Some(frozen) = trap::freeze(call, {
                let subject = Arc::clone(&subject);
                move || subject.perform(operation)
            }) else {
                break;
            };
            let (done, is_done) = mpsc::channel();
            let others = Arc::clone(&subject);
            thread::spawn(move || {
                (0..S::OPERATIONS).for_each(|operation| others.perform(operation));
                done.send(others.contents()).ok();
            });
            let outcome = is_done.recv_timeout(patience);
            frozen.thaw();
            outcome
                .map_err(|_| format!("operation {operation}, frozen at call {call}, held up the others"))?;
            subject.contents();
            points += 1;
        }
    }
    Ok(points)
}

fn panic_everywhere<S: Subject>(in_drop: bool) -> usize {
    trap::narrow(in_drop);
    let mut points = 0;
    for operation in 0..S::OPERATIONS {
        let completed = S::filled();
        let before = completed.contents();
        completed.perform(operation);
        for call in 0.. {
            let subject = S::filled();
            trap::arm(call, || resume_unwind(Box::new("trapped")));
            let outcome = catch_unwind(AssertUnwindSafe(|| subject.perform(operation)));
            if trap::disarm() {
                outcome.expect("only the trap panics");
                break;
            }
            let after = subject.contents();
            assert!(
                after == before || after == completed.contents(),
                "operation {operation} half done at call {call}"
            );
            subject.perform(operation);
            assert_eq!(subject.contents(), completed.contents());
            points += 1;
        }
    }
    points
}

macro_rules! survives {
    ($($name:ident: $subject:ty),*) => {$(
        mod $name {
            use super::*;

            #[test]
            fn a_frozen_thread_stops_nobody() {
                assert!(freeze_everywhere::<$subject>(PATIENCE).unwrap() >= <$subject>::OPERATIONS);
            }

            #[test]
            fn a_panic_leaves_it_whole_and_usable() {
                assert!(panic_everywhere::<$subject>(false) >= <$subject>::OPERATIONS);
            }
        }
    )*};
}

survives!(
    map: Map<true>, set: Set, index: Index, table: Rows,
    map_in_place: Map<false>, set_in_place: Set<MANY>, index_in_place: Index<MANY>, table_in_place: Rows<MANY>,
    versions: Versions, dependencies: Readers, queue: Additions
);

/// It leaks the leaf that was being freed, so it runs apart from LeakSanitizer.
#[test]
fn a_panic_in_drop_leaves_each_structure_whole_and_usable() {
    let points = [
        panic_everywhere::<Map<true>>(true),
        panic_everywhere::<Map<false>>(true),
        panic_everywhere::<Set>(true),
        panic_everywhere::<Set<MANY>>(true),
        panic_everywhere::<Index<MANY>>(true),
        panic_everywhere::<Index>(true),
        panic_everywhere::<Rows>(true),
        panic_everywhere::<Rows<MANY>>(true),
        panic_everywhere::<Readers>(true),
    ];
    assert!(!points.contains(&0));
}

#[test]
fn a_mutex_fails_the_same_test() {
    assert!(
        freeze_everywhere::<Locked>(Duration::from_millis(500)).unwrap_err().contains("held up the others")
    );
}
