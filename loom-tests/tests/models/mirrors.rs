//! A reader against a commit that changes several parts of a mirror's state. It sees all of the commit or none.

use crate::{beside, model};
use futures::FutureExt;
use modelled_core::{
    Error, ErrorKind, ObjectKey, WatchId,
    coverage::{Extent, WatchChange},
    runtime::Threads,
    table::{Commit, Table},
};
use std::sync::Arc;

type Mirror = Table<ObjectKey, Arc<u8>, u8>;

fn key() -> ObjectKey {
    ObjectKey::new("ns", "a")
}

fn listed() -> (Arc<Mirror>, WatchId) {
    let (name, watch): (Arc<str>, WatchId) = ("mirror".into(), WatchId::unique());
    let mirror: Mirror = Table::mirror(&name, |_, _| (), 16);
    mirror.change_watch(watch, WatchChange::Added(name, Arc::new(Extent::default())));
    mirror.change_watch(watch, WatchChange::Listed);
    (Arc::new(mirror), watch)
}

fn commit(mirror: &Mirror, edit: impl FnOnce(&mut Commit<ObjectKey, Arc<u8>>)) {
    let mut commit = Commit::default();
    edit(&mut commit);
    mirror.commit::<Threads>(commit).now_or_never().unwrap();
}

fn read(mirror: &Mirror) -> Result<Option<u8>, ErrorKind> {
    mirror.read(|state| state.try_get(&key()).map(|row| row.map(|it| **it)).map_err(|error| error.kind()))
}

#[test]
fn a_row_that_is_mended_never_reads_as_absent() {
    model(|| {
        let (mirror, _) = listed();
        let error = Error::of_object(ErrorKind::Undecodable, &"mirror".into(), key().as_key_ref(), "is bad");
        commit(&mirror, |commit| commit.set_error(key(), Some(error.into())));
        let writer = beside(&mirror, |mirror| commit(mirror, |commit| commit.set(key(), Some(Arc::new(1)))));
        assert!(matches!(read(&mirror), Err(ErrorKind::Undecodable) | Ok(Some(1))));
        writer();
        assert_eq!(read(&mirror), Ok(Some(1)));
    });
}

#[test]
fn a_watch_that_is_removed_leaves_no_row_that_reads_as_absent() {
    model(|| {
        let (mirror, watch) = listed();
        mirror.insert(key(), Arc::new(1));
        let writer = beside(&mirror, move |mirror| {
            commit(mirror, |commit| {
                commit.set(key(), None);
                commit.change_watch(watch, WatchChange::Removed);
            });
        });
        assert!(matches!(read(&mirror), Ok(Some(1)) | Err(ErrorKind::Unwatched)));
        writer();
        assert_eq!(read(&mirror), Err(ErrorKind::Unwatched));
    });
}
