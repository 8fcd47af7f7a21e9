use crate::Unseeded;
use kube_lockfree_core::RefIndex;
use std::{cell::Cell, thread};

/// carvel-dev/kapp-controller#1812
#[test]
fn a_set_being_iterated_is_untouched_by_churn() {
    let index: RefIndex<u32, &str> = (0..1680).map(|namespace| (namespace, "registry-credentials")).collect();
    let owners = index.owners_of(&"registry-credentials");
    thread::scope(|scope| {
        let churn = scope.spawn(|| {
            for namespace in 0..1680 {
                index.remove_owner(&namespace);
                index.replace(namespace + 1680, ["registry-credentials"]);
            }
        });
        while !churn.is_finished() {
            assert_eq!(owners.iter().filter(|namespace| **namespace < 1680).count(), 1680);
        }
    });
    assert!(owners.contains(&0) && !index.owners_of(&"registry-credentials").contains(&0));
}

#[test]
fn an_owner_that_moves_and_is_deleted_leaves_both_directions_empty() {
    let index: RefIndex<String, String> = RefIndex::new();
    index.replace("owner".into(), ["x".into()]);
    index.replace("owner".into(), ["y".into()]);
    assert!(index.owners_of("x").is_empty() && index.owners_of("y").contains("owner"));
    index.remove_owner("owner");
    let snapshot = index.snapshot();
    assert_eq!((snapshot.owners().count(), snapshot.targets().count(), snapshot.len()), (0, 0, 0));
}

thread_local!(static CLONES: Cell<usize> = const { Cell::new(0) });

#[derive(PartialEq, Eq, Hash)]
struct Counted(u32);

impl Clone for Counted {
    fn clone(&self) -> Self {
        CLONES.set(CLONES.get() + 1);
        Self(self.0)
    }
}

#[test]
fn a_target_with_100_000_owners_is_read_and_updated_without_being_copied() {
    let index: RefIndex<Counted, u8, Unseeded> = (0..100_000).map(|owner| (Counted(owner), 0)).collect();
    CLONES.set(0);
    assert_eq!(index.owners_of(&0).len(), 100_000);
    assert!(!index.replace(Counted(5), [0, 0]));
    assert_eq!(CLONES.get(), 0);
    assert!(index.replace(Counted(5), [1]) && index.insert(Counted(100_000), 0));
    assert!(CLONES.get() < 200, "{}", CLONES.get());
}
