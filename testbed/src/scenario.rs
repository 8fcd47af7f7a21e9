//! An operator process running against a seeded control plane.

use crate::{ControlPlane, Fleet, Kind, Process, Size};
use anyhow::{Result, bail};
use fastrand::Rng;
use std::{
    path::{Path, PathBuf},
    time::Duration,
};
use tokio::time::{Instant, sleep};

/// Long enough for the longest backoff, and for a full-size fleet's first pass.
const TIME_TO_SETTLE: Duration = Duration::from_secs(240);

/// The operator, its fleet and their control plane.
#[expect(missing_debug_implementations, reason = "kube's client has none")]
pub struct Scenario {
    /// The operator, which runs as the user `limited`.
    pub operator: Process,
    /// The objects.
    pub fleet: Fleet,
    /// The servers.
    pub plane: ControlPlane,
    pub(crate) program: PathBuf,
}

impl Scenario {
    /// Starts a control plane, seeds it and starts `program`.
    pub async fn start(program: &Path, size: Size) -> Result<Self> {
        Self::start_with(program, &[], size).await
    }

    /// As [`Self::start`], with arguments for `program`.
    pub async fn start_with(program: &Path, arguments: &[&str], size: Size) -> Result<Self> {
        let plane = ControlPlane::start("")?;
        let fleet = Fleet::new(plane.client("admin").await?, size);
        plane.grant(None).await?;
        fleet.install_crd(program).await?;
        fleet.seed(&Kind::ALL).await?;
        let operator = Process::start(program, arguments, &plane.kubeconfig("limited"))?;
        Ok(Self { operator, fleet, plane, program: program.into() })
    }

    /// The reconciles so far.
    pub fn reconciles(&self) -> usize {
        self.operator.printed("reconciled ")
    }

    /// Waits until the operator is idle and no App is stale, and returns the number of Apps.
    pub async fn settle(&self) -> Result<usize> {
        let deadline = Instant::now() + TIME_TO_SETTLE;
        loop {
            let before = self.reconciles();
            sleep(Duration::from_secs(1)).await;
            let is_overdue = Instant::now() > deadline;
            if self.reconciles() != before && !is_overdue {
                continue;
            }
            match self.fleet.check().await {
                Ok((apps, stale)) if stale.is_empty() && self.reconciles() == before => return Ok(apps),
                Ok((_, stale)) if is_overdue => {
                    bail!(
                        "{} stale Apps, such as {:?}\n{}",
                        stale.len(),
                        stale.first(),
                        self.operator.log_tail()
                    )
                }
                Err(error) if is_overdue => return Err(error),
                _ => {}
            }
        }
    }

    /// Churns `kinds` while `work` runs, and returns how many changes the server accepted.
    pub async fn churning(
        &self,
        kinds: &[Kind],
        seed: u64,
        work: impl Future<Output = Result<()>>,
    ) -> Result<usize> {
        let (mut rng, mut changes) = (Rng::with_seed(seed), 0);
        let churn = async {
            loop {
                // Refusals are expected while a fault lasts.
                let is_accepted = self.fleet.churn_once(kinds, &mut rng).await.is_ok();
                changes += usize::from(is_accepted);
                sleep(Duration::from_millis(if is_accepted { 5 } else { 100 })).await;
            }
        };
        tokio::select! {
            outcome = work => outcome?,
            () = churn => {}
        }
        Ok(changes)
    }
}
