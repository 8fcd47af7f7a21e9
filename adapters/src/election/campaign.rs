//! The task that reads and writes the Lease for the core's candidate.

use super::Status;
use crate::{error, watch::now};
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
    jiff::Timestamp,
};
use kube::{Api, api::PostParams, core::ObjectMeta};
use kube_lockfree_core::{
    Error, ErrorKind, Feed,
    election::{Candidate, Record, Term},
};
use std::{
    sync::Arc,
    time::{Duration, Instant},
};
use tokio::time::{sleep_until, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

/// The duration of a Lease that was released, as client-go writes it.
const RELEASED_SECONDS: i32 = 1;

pub(super) struct Campaign {
    pub(super) leases: Api<Lease>,
    pub(super) lease: String,
    /// Its name in logs and errors.
    pub(super) name: Arc<str>,
    pub(super) identity: String,
    pub(super) seconds: u16,
    pub(super) candidate: Candidate,
    /// Each change is the beginning of a term.
    pub(super) status: Arc<Feed<Status, ()>>,
}

impl Campaign {
    pub(super) async fn run(mut self, stop: CancellationToken) {
        stop.run_until_cancelled(self.campaign()).await;
        let was_leading = self.candidate.term(now()).is_some();
        self.publish(None, None);
        if was_leading && !matches!(timeout(self.duration() / 3, self.release()).await, Ok(Ok(()))) {
            tracing::warn!(source = %self.name, "the Lease was not released, and will expire");
        }
    }

    async fn campaign(&mut self) {
        let (period, patience) = (self.duration() * 2 / 15, self.duration() / 3);
        let mut failing_since: Option<Instant> = None;
        loop {
            let failure = match timeout_at(self.within_term(patience), self.attempt()).await {
                Ok(Err(kube::Error::Api(status))) if status.code == 409 => None,
                Ok(outcome) => outcome.err().map(|cause| error::from_request(&cause)),
                Err(_) => Some((ErrorKind::Unavailable, "the server has not answered in time".into())),
            };
            let failure = failure.map(|(kind, reason)| Error::new(kind, &self.name, reason));
            if let (Some(error), None) = (&failure, failing_since) {
                tracing::warn!(source = %self.name, %error, "the election fails");
            }
            failing_since = failure.as_ref().map(|_| failing_since.unwrap_or_else(now));
            let failure = failure.zip(failing_since.map(|since| since + self.duration()));
            self.publish(self.candidate.term(now()), failure.clone());
            sleep_until(self.within_term(period.mul_f64(1.0 + 0.2 * fastrand::f64()))).await;
            self.publish(self.candidate.term(now()), failure);
        }
    }

    async fn attempt(&mut self) -> kube::Result<()> {
        let found: Option<Lease> = self.leases.get_opt(&self.lease).await?;
        let record = found.as_ref().map(|lease| self.record_of(lease));
        let is_own = record.is_some_and(|record| record.is_own);
        if !self.candidate.on_read(record, now()) {
            return Ok(());
        }
        let (exists, sent_at, time) = (found.is_some(), now(), MicroTime(Timestamp::now()));
        let metadata = ObjectMeta { name: Some(self.lease.clone()), ..ObjectMeta::default() };
        let mut lease = found.unwrap_or(Lease { metadata, spec: None });
        let spec: &mut LeaseSpec = lease.spec.get_or_insert_default();
        if !is_own {
            spec.acquire_time = Some(time.clone());
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
        spec.holder_identity = Some(self.identity.clone());
        spec.lease_duration_seconds = Some(self.seconds.into());
        // The times are for people. No candidate reads them.
        spec.renew_time = Some(time);
        match exists {
            true => self.leases.replace(&self.lease, &PostParams::default(), &lease).await?,
            false => self.leases.create(&PostParams::default(), &lease).await?,
        };
        self.candidate.on_written(sent_at, now());
        Ok(())
    }

    async fn release(&self) -> kube::Result<()> {
        let found = self.leases.get_opt(&self.lease).await?;
        let Some(mut lease) = found.filter(|lease| self.record_of(lease).is_own) else { return Ok(()) };
        let spec: &mut LeaseSpec = lease.spec.get_or_insert_default();
        (spec.holder_identity, spec.lease_duration_seconds) = (None, Some(RELEASED_SECONDS));
        self.leases.replace(&self.lease, &PostParams::default(), &lease).await.map(drop)
    }

    fn record_of<'a>(&self, lease: &'a Lease) -> Record<'a> {
        let spec: Option<&LeaseSpec> = lease.spec.as_ref();
        let seconds = spec.and_then(|spec| u64::try_from(spec.lease_duration_seconds?).ok());
        Record {
            version: lease.metadata.resource_version.as_deref().unwrap_or_default(),
            is_own: spec.is_some_and(|spec| spec.holder_identity.as_ref() == Some(&self.identity)),
            duration: seconds.filter(|seconds| *seconds > 0).map(Duration::from_secs),
        }
    }

    fn duration(&self) -> Duration {
        Duration::from_secs(self.seconds.into())
    }

    /// No wait lasts past the end of the term, which must be announced.
    fn within_term(&self, wait: Duration) -> tokio::time::Instant {
        self.candidate.term(now()).map_or(now() + wait, |term| term.until.min(now() + wait)).into()
    }

    fn publish(&self, term: Option<Term>, failure: Option<(Error, Instant)>) {
        let Status { term: earlier, mut ended, .. } = self.status.snapshot();
        let is_another = earlier.map(|term| term.number) != term.map(|term| term.number);
        if is_another {
            tracing::info!(source = %self.name, "{}", if term.is_some() { "leading" } else { "standing by" });
            std::mem::take(&mut ended).cancel();
        }
        let (next, has_begun) = (Status { term, ended, failure }, is_another && term.is_some());
        self.status.update(move |_| Some((next.clone(), Vec::from_iter(has_begun.then_some(())))));
    }
}
