//! Whether a cache shows a write, by the state that it holds or by the version that it has reached.

use crate::scheduler::{key, state, version};
use kube_lockfree_core::{
    ResourceVersion,
    schedule::{Before, Effect, State, Write},
    table::{Table, Term, TermSpace},
};
use std::sync::LazyLock;

static CACHE: LazyLock<TermSpace> = LazyLock::new(|| Table::<(), ()>::new().term_space());

/// When it was sent, the cache had seen versions up to 100.
fn write(held: Option<State>, effect: Effect) -> Write {
    let before: Before = Before { cache: *CACHE, newest: Some(version(100)), held };
    Write { resource: Term::of("rows"), key: key("child"), effect, before: [before].into() }
}

fn stored(state: State) -> Effect {
    Effect::Stored { state, precondition: None }
}

fn recreated(number: u64) -> State {
    State { uid: Term::of("another"), ..state(number) }
}

fn shown_by<const N: usize>(write: &Write, held: [Option<State>; N]) -> [bool; N] {
    held.map(|held| write.is_shown_by(*CACHE, held.as_ref()))
}

#[test]
fn a_create_or_an_update_is_shown_by_its_state_or_a_later_one() {
    for write in [write(None, Effect::Created(state(105))), write(Some(state(90)), stored(state(105)))] {
        assert_eq!(shown_by(&write, [None, Some(state(90)), Some(state(104))]), [false; 3]);
        assert_eq!(shown_by(&write, [state(105), state(1000), recreated(106)].map(Some)), [true; 3]);
        assert_eq!(write.version_for(*CACHE), Some(&version(105)));
    }
}

#[test]
fn after_a_restore_a_higher_version_from_before_it_proves_nothing() {
    let write: Write = write(Some(state(90)), stored(state(51)));
    let held: [Option<State>; 4] = [90, 100, 51, 101].map(|number| Some(state(number)));
    assert_eq!(shown_by(&write, held), [false, false, true, true]);
    assert_eq!(shown_by(&write, [Some(recreated(51))]), [false]);
    assert_eq!(write.version_for(*CACHE), None);
}

#[test]
fn a_write_that_changed_nothing_is_shown_at_once_and_has_no_version_to_wait_for() {
    let write: Write = write(Some(state(100)), stored(state(100)));
    assert_eq!((shown_by(&write, [Some(state(100))]), write.version_for(*CACHE)), ([true], None));
}

#[test]
fn a_cache_that_was_not_followed_at_the_time_waits_for_the_answers_version() {
    let write: Write = Write { before: Default::default(), ..write(None, stored(state(51))) };
    assert_eq!(write.version_for(*CACHE), Some(&version(51)));
}

#[test]
fn a_version_that_has_no_order_is_shown_only_by_itself() {
    let opaque = |text: &str| State { version: Some(ResourceVersion::new(text)), ..state(1) };
    let write: Write = write(None, stored(opaque("b")));
    let held: [Option<State>; 4] = [opaque("a"), opaque("b"), opaque("c"), state(1000)].map(Some);
    assert_eq!(shown_by(&write, held), [false, true, false, false]);
    assert_eq!(write.version_for(*CACHE), None);
}

#[test]
fn a_delete_is_shown_once_the_object_that_the_cache_held_is_gone() {
    let write: Write = write(Some(state(90)), Effect::Deleted(state(90).uid));
    let held: [Option<State>; 4] = [Some(state(90)), Some(state(105)), None, Some(recreated(106))];
    assert_eq!(shown_by(&write, held), [false, false, true, true]);
    assert_eq!(write.version_for(*CACHE), Some(&version(90)));
}

#[test]
fn absence_does_not_show_the_delete_of_an_object_that_the_cache_has_yet_to_see() {
    for held in [None, Some(recreated(90))] {
        let write: Write = write(held.clone(), Effect::Deleted(state(1).uid));
        assert_eq!((shown_by(&write, [held]), write.version_for(*CACHE)), ([false], None));
    }
}

#[test]
fn removing_the_last_finalizer_is_shown_by_absence_and_not_by_the_answers_version() {
    let answer: State = State { is_terminating: true, ..state(90) };
    let held: State = State { has_finalizers: true, ..answer.clone() };
    let write: Write = write(Some(held.clone()), stored(answer));
    assert_eq!(shown_by(&write, [Some(held), None]), [false, true]);
}

#[test]
fn nothing_in_a_cache_shows_a_write_whose_answer_was_lost() {
    for effect in [Effect::Unknown, Effect::UnknownNames("child-".into())] {
        let write: Write = write(Some(state(90)), effect);
        assert_eq!(shown_by(&write, [None, Some(state(90)), Some(state(1000))]), [false; 3]);
        assert_eq!(write.version_for(*CACHE), None);
    }
}
