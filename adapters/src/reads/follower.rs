//! Tracked reads that never wait, for reconciles and derivations alike, and the wake-ups that answer them.
//!
//! Whether a collection can be read is itself something that is read. So each read looks at the verdict, registers
//! under a topic for that verdict, reads, and looks at the verdict again.

use super::label::Label;
use crate::{
    cache::{Cache, RowUpdate, cause_of, find_selectable, object_named_by},
    collection::{Collection, Rows, scope},
    error::Error,
    object::{Watchable, key_of},
    observe::{Cause, CauseKind},
    query::Query,
    watch::{LeftOut, Notice, Readers},
};
use kube_lockfree_core::{
    Equivalent, KeyRef, ObjectKey,
    dependency::{self, Dependencies, Topic},
    table::{self, Part, Term, TermSpace},
};
use std::{
    hash::Hash,
    sync::Arc,
    task::{Poll, ready},
};

/// Pending while the collection has yet to list. The reader then depends on nothing new.
pub(crate) type Answer<T> = Poll<Result<T, Error>>;

pub(crate) type Selected<C> = Vec<(<C as Collection>::Key, <C as Collection>::Row)>;

/// What `readers` of a collection depend on, besides the rows that they read.
fn term(collection: TermSpace, readers: &Readers<impl Hash>) -> Term {
    collection.term(("coverage", readers))
}

fn topic(collection: TermSpace, namespace: Option<&str>, were_answered: bool) -> Topic {
    let readers = [Readers::In { namespace, were_answered }, Readers::Anywhere { were_answered }];
    let [term, group] = readers.map(|readers| term(collection, &readers));
    Topic { term, group }
}

/// One run of a reconcile or of a derived collection's function.
pub(crate) trait Follower {
    type Reader: Clone;

    /// Whether a list across namespaces leaves out those that are refused, or gives their last objects.
    const LEAVES_OUT_REFUSED: bool;

    fn reads(&self) -> &dependency::Reads<Self::Reader>;

    /// Has the updates of `input` passed to [`wake`] from now on.
    fn follow(&self, input: &impl Collection);

    /// Notes a read for the dependency graph, if one is kept.
    fn label(&self, _label: impl FnOnce() -> Label) {}

    /// What `read` gives, and the namespaces that are refused.
    fn try_read<T>(
        &self,
        input: &impl Collection,
        namespace: Option<&str>,
        read: impl Fn(Topic) -> T,
    ) -> Answer<(T, LeftOut)> {
        let (namespace, space) = (scope(namespace), input.table().term_space());
        loop {
            let were_answered = ready!(input.verdict(namespace)).is_ok();
            self.follow(input);
            let topic = topic(space, namespace, were_answered);
            let answer = were_answered.then(|| read(topic));
            if !were_answered {
                self.reads().depend_on(topic);
            }
            match (input.verdict(namespace), answer) {
                (Poll::Ready(Ok(left_out)), Some(answer)) => return Poll::Ready(Ok((answer, left_out))),
                (Poll::Ready(Err(error)), None) => return Poll::Ready(Err(error)),
                _ => {}
            }
        }
    }

    fn try_get<K: Watchable>(
        &self,
        cache: &Cache<K>,
        key: KeyRef<'_>,
        part: Option<&Part<Arc<K>>>,
    ) -> Answer<Option<Arc<K>>> {
        let get = |topic: Topic| {
            key.candidates().find_map(|key| self.reads().get_under(Some(topic), cache.objects(), &key, part))
        };
        let (object, _) = ready!(self.try_read(cache, Some(key.namespace), get))?;
        self.label(|| Label::of_object(cache, object.as_deref().and_then(key_of).unwrap_or(key)));
        Poll::Ready(cache.check_decodes(key).map(|()| object))
    }

    fn try_list<K: Watchable>(
        &self,
        cache: &Cache<K>,
        query: &Query<K>,
        part: Option<&Part<Arc<K>>>,
    ) -> Answer<Selected<Cache<K>>> {
        let whole = query.whole().for_part(part.cloned());
        let select_unreadable =
            || query.unreadable().map_or_else(Vec::new, |query| self.reads().select(cache.objects(), &query));
        // Before and after, so that an object which turns good or bad meanwhile does not pass for absent.
        let select = |topic: Topic| {
            let before = select_unreadable();
            let rows = self.reads().select_under(Some(topic), cache.objects(), &whole);
            (rows, before.into_iter().chain(select_unreadable()))
        };
        let ((mut rows, unreadable), refused) = ready!(self.try_read(cache, query.namespace(), select))?;
        self.label(|| Label::of_list(cache, query));
        let is_wanted = |key: &ObjectKey| {
            !Self::LEAVES_OUT_REFUSED
                || refused.is_empty()
                || !refused.contains_key(key.as_key_ref().namespace)
        };
        let mut unreadable = unreadable.filter(|(key, _)| is_wanted(key));
        unreadable.find_map(|(_, object)| query.why_unreadable(&object)).map_or(Ok(()), Err)?;
        Poll::Ready(cache.undecodables().read(|undecodables| {
            if !query.skips_undecodable
                && let Some(object) = find_selectable(undecodables, query, is_wanted)
            {
                return Err(object.error.clone());
            }
            rows.retain(|(key, _)| {
                is_wanted(key) && (undecodables.is_empty() || undecodables.get(key).is_none())
            });
            Ok(rows)
        }))
    }

    fn try_is_absent<K: Watchable>(&self, cache: &Cache<K>) -> Answer<bool> {
        let is_absent = |topic: Topic| {
            self.reads().depend_on(topic);
            cache.coverage().is_absent()
        };
        self.try_read(cache, None, is_absent).map_ok(|(is_absent, _)| is_absent)
    }

    /// A row that is there answers for itself, through its doubt. Only the lack of one needs the verdict.
    fn try_get_row<C: Rows, Q: Hash + Equivalent<C::Key> + ?Sized>(
        &self,
        rows: &C,
        key: &Q,
        part: Option<&Part<C::Row>>,
    ) -> Answer<Option<C::Row>> {
        let table = rows.table();
        if rows.verdict(None).is_pending()
            && (table.read(|it| it.get(key).is_none()) || rows.doubt(key).is_some())
        {
            return Poll::Pending;
        }
        self.follow(rows);
        let row = self.reads().get_under(Some(topic(table.term_space(), None, true)), table, key, part);
        self.label(|| Label::of_row(rows, key));
        if row.is_some() && rows.doubt(key).is_none() {
            return Poll::Ready(Ok(row));
        }
        // The doubt first: it goes only after the row is current.
        let get = |topic: Topic| {
            let doubt = rows.doubt(key);
            self.reads().depend_on(topic);
            doubt.map_or_else(|| Ok(table.get(key)), Err)
        };
        Poll::Ready(ready!(self.try_read(rows, None, get))?.0)
    }

    fn try_list_rows<C: Rows>(
        &self,
        rows: &C,
        query: &table::Query<C::Row>,
        part: Option<Part<C::Row>>,
    ) -> Answer<Selected<C>> {
        let query = query.clone().for_part(part);
        let select = |topic: Topic| self.reads().select_under(Some(topic), rows.table(), &query);
        let (selected, _) = ready!(self.try_read(rows, None, select))?;
        self.label(|| Label::of_rows(rows, &query));
        Poll::Ready(Ok(selected))
    }
}

/// Stands for the end of a collection that was dropped. Its readers may have another to read in its place.
pub(crate) fn dropped<Key, Row>() -> RowUpdate<Key, Row> {
    RowUpdate::Notice(Notice::Outdated(Readers::ALL.into(), CauseKind::Failure))
}

/// Makes due those who have read what `update` is about. `keep` turns a cause into what the dependencies note of it.
///
/// A resync and a stop concern every reader, and are left to the caller.
pub(crate) fn wake<R: Hash + Eq + Clone, C: PartialEq + Clone, Key: Hash + 'static, Row: 'static>(
    dependencies: &mut Dependencies<R, C>,
    (name, space): (&Arc<str>, TermSpace),
    update: &RowUpdate<Key, Row>,
    keep: fn(Cause) -> C,
) {
    match update {
        RowUpdate::Changed(changed) => dependencies.wake_because(changed, || keep(cause_of(changed, name))),
        RowUpdate::Notice(Notice::Outdated(readers, kind)) => {
            for readers in &**readers {
                dependencies.wake_topic(term(space, readers), || keep(Cause::new(*kind, name)));
            }
        }
        RowUpdate::Voided(lease) => {
            dependencies.wake_topic(*lease, || keep(Cause::new(CauseKind::Recovery, name)))
        }
        RowUpdate::Upset(upset) => {
            let cause = || keep(Cause::of_object(CauseKind::Changed, name, object_named_by(&upset.key)));
            dependencies.wake_key(space, &upset.key, cause);
            for terms in &upset.states {
                dependencies.wake_for_unknown::<Row>(space, terms.as_deref(), cause);
            }
        }
        _ => {}
    }
}
