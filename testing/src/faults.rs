//! Bad days, on request.

use crate::{
    Answer, Backup, Cluster, Connection, Request,
    answer::Faults,
    lock,
    server::{Key, resource_of},
};
use kube::Resource;
use serde_json::Value;
use std::mem;

/// Faults. They touch only clients, and never the test's own reads and writes.
///
/// A function that you pass here runs under a lock, and must not call the cluster.
impl Cluster {
    /// Holds back the events of every watch of `K`, open or yet to be opened, until [`Self::mend`].
    pub fn lag<K: Resource<DynamicType = ()>>(&self) {
        self.server().lagging.insert(resource_of::<K>());
        self.each_watch_of::<K>(|watch| watch.hold(true));
    }

    /// Closes the watches of `K`, and answers each request for it with 403 until [`Self::mend`].
    pub fn refuse<K: Resource<DynamicType = ()>>(&self) {
        lock(&self.0.faults).refused.insert(resource_of::<K>());
        self.each_watch_of::<K>(Connection::close);
    }

    /// Gives `answer` to the next request that `matches`.
    ///
    /// ```
    /// # use k8s_openapi::api::core::v1::Secret;
    /// # use kube_lockfree_testing::{Answer, Cluster, Request, Verb};
    /// # let cluster = Cluster::new();
    /// cluster.answer_once(Request::is_write, Answer::Status(500));
    /// cluster.answer_once(|it| it.verb() == Verb::Create && it.is_for::<Secret>(), Answer::Lost);
    /// ```
    pub fn answer_once(&self, matches: impl FnMut(&Request) -> bool + Send + 'static, answer: Answer) {
        lock(&self.0.faults).once.push((Box::new(matches), answer));
    }

    /// Lets `policy` answer each request that no other fault is for, until [`Self::mend`] or the next call.
    pub fn answer(&self, policy: impl FnMut(&Request) -> Answer + Send + 'static) {
        lock(&self.0.faults).policy = Some(Box::new(policy));
    }

    /// Resets every open watch. The events that were held back are lost.
    pub fn disconnect(&self) {
        self.each_watch(Connection::reset);
    }

    /// Forgets the history, so that a watch which resumes or a list which continues gets 410, and must list again.
    pub fn compact(&self) {
        self.server().storage.compact();
    }

    /// Ends each [lag](Self::lag) and [refusal](Self::refuse), and serves every request from now on.
    pub fn mend(&self) {
        *lock(&self.0.faults) = Faults::default();
        let lagging = mem::take(&mut self.server().lagging);
        self.each_watch(|watch| {
            if lagging.contains(&watch.request().resource()) {
                watch.hold(false);
            }
        });
    }

    /// Does something to each open watch, oldest first.
    pub fn each_watch(&self, work: impl FnMut(&mut Connection)) {
        self.server().connections.iter_mut().filter(|watch| watch.is_open()).for_each(work);
    }

    fn each_watch_of<K: Resource<DynamicType = ()>>(&self, work: fn(&mut Connection)) {
        self.each_watch(|watch| _ = watch.request().is_for::<K>().then(|| work(watch)));
    }

    /// A copy of all that is stored.
    #[must_use]
    pub fn back_up(&self) -> Backup {
        self.server().back_up()
    }

    /// Goes back to a backup, with its versions, as a restore of etcd does. That resets every watch.
    pub fn restore(&self, backup: &Backup) {
        self.server().restore(backup);
        self.disconnect();
    }

    /// Changes what reads show of an object, with no new version and no event, as a new default in a CRD does. It says
    /// whether the object exists.
    pub fn alter<K: Resource<DynamicType = ()>>(
        &self,
        namespace: &str,
        name: &str,
        edit: impl FnOnce(&mut Value),
    ) -> bool {
        let mut server = self.server();
        let key = server.kind::<K>().map(|kind| Key::new(&kind, namespace, name));
        key.and_then(|key| server.storage.get_mut(&key)).map(edit).is_some()
    }

    /// Removes the objects with these namespaces and names, whatever their finalizers, and all at one version. A real
    /// server does that when their time to live ends.
    pub fn expire<'a, K: Resource<DynamicType = ()>>(
        &self,
        objects: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) {
        self.write(|server| {
            if let Some(kind) = server.kind::<K>() {
                server.remove(objects.into_iter().map(|(namespace, name)| Key::new(&kind, namespace, name)));
            }
        });
    }
}
