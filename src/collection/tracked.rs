//! Tracked reads that never wait, for reconciles and derived collections alike.
//!
//! A read depends on its rows, and on the coverage of its namespace. Which changes of the coverage concern it follows
//! from the answer, and yet it must register before it reads. So it goes like this:
//!
//! 1. Look at the table. If the answer is "not yet", give that, and depend on nothing.
//! 2. Subscribe. Register the rows, and the coverage as for an answer that meets no gap.
//! 3. Read one state.
//! 4. If the answer relies on the coverage in another way, register that too, and go back to step 3.
//!
//! A derived collection reads the states of a cut, and takes the later changes in afterwards on the same thread. So it
//! reads once, and registers whatever the answer is.

use super::{AnyState, Collection, Items, downcast};
use crate::{
    Equivalent, Error, ErrorKind, KeyRef, ObjectKey,
    coverage::Reliance,
    dependency::{Reads, Subject, Topic},
    key::namespace_of,
    table::{Answer, Query, TableSnapshot, Term, scope},
};
use std::hash::Hash;

type StateOf<C> = TableSnapshot<<C as Collection>::Key, <C as Collection>::Row, <C as Collection>::Value>;

/// One run of a reconcile, or of a derived collection's function.
pub(crate) trait Tracker {
    type Reader: Clone;

    /// Whether lists are sorted by key.
    const SORTS: bool;

    fn reads(&self) -> &Reads<Self::Reader>;

    /// The namespace of the row that it runs for, which may be empty, and its UID if that is known.
    fn object(&self) -> (&str, Option<Term>);

    /// For a run that reads a cut: the state of `input` in that. It is followed from there on.
    fn state_in_cut(&self, _input: &impl Collection) -> Result<Option<AnyState>, Error> {
        Ok(None)
    }

    /// For a run that reads current states: has the updates of `input` wake its readers from now on.
    fn follow(&self, _input: &impl Collection) {}

    /// `subject` also says what an answer that meets no gap relies on.
    fn track<C: Collection, R>(
        &self,
        from: &C,
        namespace: Option<&str>,
        subject: impl FnOnce(&StateOf<C>) -> (Option<Subject>, Reliance),
        answer: impl Fn(&StateOf<C>) -> Answer<R>,
    ) -> Result<R, Error> {
        let input = from.as_collection();
        let register = |subject: Option<Subject>, reliance: Reliance| {
            let topic = Topic::new(input.table.term_space(), namespace, reliance);
            match subject {
                Some(subject) => self.reads().depend_on(subject, Some(topic)),
                None => self.reads().depend_on(Subject::Topic(topic), None),
            }
        };
        if let Some(state) = self.state_in_cut(from)? {
            let (result, reliance) = answer(downcast(&state));
            register(subject(downcast(&state)).0, reliance);
            return result;
        }
        let (mut subject, mut assumed) =
            input.table.read(|state| match state.coverage().may_be_pending().then(|| answer(state).0) {
                Some(Err(error)) if error.kind() == ErrorKind::Unlisted => Err(error),
                _ => Ok(subject(state)),
            })?;
        // No sooner, or a whole first list would come as updates, and wake those who have waited for it.
        self.follow(from);
        loop {
            register(subject.take(), assumed);
            let (result, reliance) = input.table.read(&answer);
            if reliance == assumed {
                return result;
            }
            assumed = reliance;
        }
    }

    fn try_get_by<C: Collection, Q: Hash + Equivalent<C::Key> + ?Sized>(
        &self,
        from: &C,
        key: &Q,
        namespace: &str,
    ) -> Result<Option<C::Output>, Error> {
        let part = from.as_collection().part;
        let subject = |state: &StateOf<C>| (Some(Subject::row(state, key, part)), state.usual_reliance());
        self.track(from, scope(namespace), subject, |state| {
            let (row, reliance) = state.answer_get(key, namespace);
            (row.and_then(|row| row.map(|(key, row)| from.output(key, row)).transpose()), reliance)
        })
    }

    /// A cluster-scoped object is found under any namespace.
    fn try_get<C: Collection<Key = ObjectKey>>(
        &self,
        from: &C,
        key: KeyRef<'_>,
    ) -> Result<Option<C::Output>, Error> {
        let namespaced = self.try_get_by(from, &key, key.namespace);
        let (Ok(None) | Err(_), Some(bare)) = (&namespaced, key.without_namespace()) else {
            return namespaced;
        };
        match self.try_get_by(from, &bare, key.namespace) {
            found @ Ok(Some(_)) => found,
            other => namespaced.and(other),
        }
    }

    fn try_list<C: Collection>(&self, from: &C, query: &Query<C::Value>) -> Result<Items<C>, Error> {
        if query.namespace().is_none()
            && query.owners().next().is_some()
            && let (home, uid) = self.object()
            && !home.is_empty()
        {
            // The children of a namespaced owner are in its namespace, which this collection may not yet cover.
            if query.owners().any(|owner| Some(Term::of(owner)) == uid) {
                let (items, are_at_home) = self.try_list_in(from, query, Some(home))?;
                if are_at_home {
                    return Ok(items);
                }
            }
            self.track(
                from,
                Some(home),
                |_| (None, Reliance::Covered),
                |it| it.answer_coverage(query, Some(home)),
            )?;
        }
        Ok(self.try_list_in(from, query, query.namespace().and_then(scope))?.0)
    }

    /// Goes by the coverage of `namespace`, and says whether that is enough for the rows that it has found.
    fn try_list_in<C: Collection>(
        &self,
        from: &C,
        query: &Query<C::Value>,
        namespace: Option<&str>,
    ) -> Result<(Items<C>, bool), Error> {
        let part = from.as_collection().part;
        let items = |mut rows: Vec<(&C::Key, &C::Row)>| {
            if Self::SORTS {
                rows.sort_unstable_by_key(|(key, _)| *key);
            }
            let is_covered = namespace == query.namespace()
                || namespace
                    .is_none_or(|namespace| rows.iter().all(|(key, _)| namespace_of(*key) == namespace));
            let mut items: Items<C> = Vec::with_capacity(rows.len());
            for (key, row) in rows {
                match from.output(key, row) {
                    Ok(output) => items.push(C::item(key, output)),
                    Err(error) if query.skips(&error) => {}
                    Err(error) => return Err(error),
                }
            }
            Ok((items, is_covered))
        };
        let subject = |state: &StateOf<C>| (Some(Subject::query(state, query, part)), Reliance::Covered);
        self.track(from, namespace, subject, |state| {
            let (rows, reliance) = state.answer_list(query, namespace);
            (rows.and_then(items), reliance)
        })
    }

    fn try_is_absent(&self, from: &impl Collection) -> Result<bool, Error> {
        self.track(
            from,
            None,
            |_| (None, Reliance::Covered),
            |state| {
                // Any watch that works has found out whether the kind is there.
                let query = if state.coverage().is_working() {
                    Query::all().skip_unavailable()
                } else {
                    Query::all()
                };
                let (covered, reliance) = state.answer_coverage(&query, None);
                (covered.map(|()| state.coverage().is_absent()), reliance)
            },
        )
    }
}
