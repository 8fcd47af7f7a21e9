//! What goes wrong in real clusters.

use crate::{Kind, Process, Scenario, eventually};
use anyhow::{Result, bail};
use std::time::Duration;
use tokio::time::sleep;

/// One thing to inflict on a [`Scenario`].
#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// The API server is killed and restarted.
    ApiServerKilled,
    /// etcd is down for some seconds.
    EtcdStopped,
    /// The operator is frozen until its watches cannot resume.
    OperatorPaused,
    /// The operator is frozen between two pages of a list until the revision is compacted.
    ContinueTokenExpired,
    /// The operator loses every right, and gets them back.
    RbacWithdrawn,
    /// The CRD is deleted with all its objects, and they are created again.
    CrdRecreated,
    /// The API server is frozen, with its connections open, until the operator notices.
    ApiServerFrozen,
    /// An App does not deserialize, in an event and then in a list, and is mended.
    BadObject,
}

impl Fault {
    /// Every fault.
    pub const ALL: [Self; 8] = [
        Self::ApiServerKilled,
        Self::EtcdStopped,
        Self::OperatorPaused,
        Self::ContinueTokenExpired,
        Self::RbacWithdrawn,
        Self::CrdRecreated,
        Self::ApiServerFrozen,
        Self::BadObject,
    ];

    /// Causes the fault, confirms from the operator's log that it bit, and mends it.
    pub async fn inflict(self, scenario: &Scenario) -> Result<()> {
        let Scenario { plane, operator, fleet, program } = scenario;
        match self {
            Self::ApiServerKilled => felt(operator, "watch failed", plane.restart_apiserver(&[])).await,
            Self::EtcdStopped => {
                plane.run("stop-etcd", &[]).await?;
                sleep(Duration::from_secs(4)).await;
                plane.run("start-etcd", &[]).await?;
                eventually("etcd serves again", async || plane.advance_revision().await.is_ok()).await;
                Ok(())
            }
            Self::OperatorPaused => pause_past_the_watches(scenario).await,
            Self::ContinueTokenExpired => expire_continue_token(scenario).await,
            Self::RbacWithdrawn => {
                plane.revoke().await?;
                // Open watches outlive their rights.
                felt(operator, "answered 403", plane.restart_apiserver(&[])).await?;
                plane.grant(None).await
            }
            Self::CrdRecreated => {
                felt(operator, "answered 404", fleet.delete_crd()).await?;
                fleet.install_crd(program).await?;
                fleet.seed(&[Kind::App]).await
            }
            Self::ApiServerFrozen => {
                felt(operator, "the watch has not opened", async { plane.signal_apiserver("STOP") }).await?;
                plane.signal_apiserver("CONT")
            }
            Self::BadObject => {
                felt(operator, "does not deserialize", fleet.spoil(0)).await?;
                pause_past_the_watches(scenario).await?;
                sleep(Duration::from_secs(3)).await;
                fleet.write(Kind::App, 0, 1).await
            }
        }
    }
}

async fn felt(operator: &Process, symptom: &str, cause: impl Future<Output = Result<()>>) -> Result<()> {
    let before = operator.logged(symptom);
    cause.await?;
    eventually(&format!("the operator logs {symptom:?}"), async || operator.logged(symptom) > before).await;
    Ok(())
}

async fn pause_past_the_watches(Scenario { plane, operator, .. }: &Scenario) -> Result<()> {
    let pause = async {
        operator.signal("STOP")?;
        let let_changes_happen = async {
            sleep(Duration::from_secs(2)).await;
            Ok(())
        };
        plane.in_a_gap(let_changes_happen).await?;
        operator.signal("CONT")
    };
    felt(operator, "answered 410", pause).await
}

/// Lets the operator run for moments only, while the server compacts its history every second.
async fn expire_continue_token(Scenario { plane, operator, .. }: &Scenario) -> Result<()> {
    const SYMPTOM: &str = "continue parameter is too old";
    let before = operator.logged(SYMPTOM);
    operator.signal("STOP")?;
    plane.restart_apiserver(&["--watch-cache=false", "--etcd-compaction-interval=1s"]).await?;
    for _ in 0..60 {
        sleep(Duration::from_millis(2500)).await;
        operator.signal("CONT")?;
        if operator.logged(SYMPTOM) > before {
            return plane.restart_apiserver(&[]).await;
        }
        sleep(Duration::from_millis(60)).await;
        operator.signal("STOP")?;
    }
    bail!("no continue token expired\n{}", operator.log_tail())
}
