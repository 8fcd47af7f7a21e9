//! Whether a cache shows a reconcile's write, and waiting until it does.
//!
//! Most writes are settled by the state that the cache holds, or by a watch reaching their version. For the rest, the
//! server is asked what each watch should hold now. That answer is later than the write, so it overrules all else.

use super::{
    Cache, Handle,
    fresh::{ASK_AFTER, Answers, LONGEST_BETWEEN_QUESTIONS, answers_in, periods},
};
use crate::object::{Watchable, resource_term, state_of};
use futures::{
    FutureExt,
    future::{BoxFuture, join_all},
};
use kube_lockfree_core::{
    Health, KeyRef, ObjectKey, Query,
    collection::Mirror,
    ledger,
    schedule::{Before, Effect, State, Write},
    table::Term,
};
use std::{collections::HashSet, sync::Arc};
use tokio::time::{sleep, timeout};

impl<K: Watchable> Handle<K> {
    fn held(&self, key: &ObjectKey) -> Option<State> {
        self.objects.read(|objects| Some(state_of(objects.get(key)?.meta())))
    }
}

impl<K: Watchable> Mirror for Handle<K> {
    fn health(&self) -> Health {
        self.watches.status.health()
    }

    fn resource(&self) -> Term {
        resource_term(&K::group(&self.dyntype), &K::plural(&self.dyntype))
    }

    fn before(&self, key: &ObjectKey) -> Before {
        let (cache, held) = (self.objects.term_space(), self.held(key));
        Before { cache, held, newest: self.watches.status.counters.newest_version() }
    }

    fn relists(&self) -> u64 {
        self.watches.status.counters.stats().relists
    }

    fn shows(&self, write: &Write) -> bool {
        write.is_shown_by(self.objects.term_space(), self.held(&write.key).as_ref())
    }

    fn catch_up(self: Arc<Self>, write: &Arc<Write>) -> BoxFuture<'_, ()> {
        let cache = Cache { handle: self, filter: None };
        async move { cache.catch_up_with(write).await }.boxed()
    }
}

impl<K: Watchable> Cache<K> {
    async fn catch_up_with(&self, write: &Arc<Write>) {
        let watches = self.status().covering(write.key.as_key_ref().namespace);
        let mut version = write.version_for(self.objects().term_space()).cloned();
        if watches.iter().all(|(_, watch)| watch.server.is_none()) {
            // A caller's stream cannot be asked, so the answer's version is all that there is to go by.
            version = version.or_else(|| write.state()?.version.clone());
            if version.is_none() {
                return;
            }
        }
        if let Effect::UnknownNames(prefix) = &write.effect {
            return self.catch_up_with_names(write, prefix).await;
        }
        let of_waiter = Arc::clone(write);
        let (is_shown, _) = self.add_waiter(
            ledger::Write { key: write.key.clone(), version, answers: Answers::new() },
            move |held: &K| of_waiter.has_removed(&state_of(held.meta())),
        );
        let keep_asking = async {
            sleep(ASK_AFTER).await;
            self.catch_up_with_server(write, &write.key, None).await;
        };
        tokio::select! {
            biased;
            _ = is_shown => {}
            () = keep_asking => {}
        }
    }

    /// Waits until the cache holds what the server says of `key`, or something later. It may have been asked already.
    async fn catch_up_with_server(&self, write: &Write, key: &ObjectKey, mut answered: Option<Answers>) {
        let mut has_relisted = false;
        for period in periods() {
            let answers = match answered.take() {
                Some(answers) => answers,
                None => answers_in(&self.ask_servers(key.as_key_ref()).await, key),
            };
            let mut versions = answers.iter().filter_map(|(_, version)| version.as_ref());
            let version = versions.find(|it| write.is_new_to(self.objects().term_space(), it)).cloned();
            // The server has long had a state that the watches have passed over, as after a restore that no check saw.
            let may_be_restored = version.is_none() && answers.iter().any(|(_, version)| version.is_some());
            if may_be_restored && period == LONGEST_BETWEEN_QUESTIONS && !has_relisted {
                has_relisted = true;
                for (_, watch) in self.status().covering(key.as_key_ref().namespace) {
                    watch.relist();
                }
            }
            let (is_shown, _) =
                self.add_waiter(ledger::Write { key: key.clone(), version, answers }, |_| false);
            if timeout(period, is_shown).await.is_ok() {
                return;
            }
        }
    }

    /// Waits until the cache agrees with the server on each object in the write's namespace whose name has `prefix`.
    async fn catch_up_with_names(&self, write: &Write, prefix: &str) {
        let KeyRef { namespace, .. } = write.key.as_key_ref();
        sleep(ASK_AFTER).await;
        for period in periods() {
            let listings = self.ask_servers(write.key.as_key_ref()).await;
            let has_answered = |id| listings.iter().any(|(watch, _)| *watch == id);
            let mut watches = self.status().covering(namespace).into_iter();
            if self.health().is_live()
                && watches.any(|(id, watch)| watch.server.is_some() && !has_answered(id))
            {
                sleep(period).await;
                continue;
            }
            let (objects, query) = (self.objects().snapshot(), Query::<K>::all().in_namespace(namespace));
            let held = objects.select(&query).map(|(key, _)| key);
            let listed = listings.iter().flat_map(|(_, versions)| versions.keys());
            let keys: HashSet<ObjectKey> =
                held.chain(listed).filter(|key| key.as_key_ref().name.starts_with(prefix)).cloned().collect();
            drop(objects);
            let wait = |key| self.catch_up_with_server(write, key, Some(answers_in(&listings, key)));
            join_all(keys.iter().map(wait)).await;
            return;
        }
    }
}
