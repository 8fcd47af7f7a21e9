//! Two replicas whose clocks are a minute apart.

use crate::{
    Cluster,
    skew::{Steps, ahead_by},
};
use anyhow::Result;
use k8s_openapi::api::{coordination::v1::Lease, core::v1::ConfigMap};
use kube::{Api, Client, Config, runtime::watcher};
use kube_lockfree::{Action, Cache, Election, Error};
use std::{sync::Arc, thread, time::Duration};
use testbed::eventually;
use tokio::{
    runtime,
    sync::{mpsc, oneshot},
    time::sleep,
};

const SECONDS: u16 = 6;

/// It has a thread of its own, which it blocks for each duration that it is sent.
struct Replica {
    election: Election,
    freezes: mpsc::UnboundedSender<Duration>,
}

impl Replica {
    async fn start(name: &'static str, skew: i64, config: Config, steps: &Steps) -> Result<Self> {
        let ((started, election), (freezes, mut asked)) = (oneshot::channel(), mpsc::unbounded_channel());
        let steps = Arc::new(steps.clone());
        let run = async move {
            let client = Client::try_from(config).unwrap();
            let leases: Api<Lease> = Api::namespaced(ahead_by(skew, client.clone()), "one");
            let election = Election::with_duration(leases, "lease", name, SECONDS);
            let maps: Cache<ConfigMap> =
                Cache::watch(Api::namespaced(client, "one"), watcher::Config::default());
            let reconcile =
                move |_, _, steps: Arc<Steps>| Steps::clone(&steps).work::<Result<Action, Error>>(name);
            tokio::spawn(maps.controller().leader_election(&election).run(reconcile, steps));
            started.send(election).unwrap();
            while let Some(duration) = asked.recv().await {
                thread::sleep(duration);
            }
        };
        thread::spawn(|| runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(run));
        Ok(Self { election: election.await?, freezes })
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a control plane; run scripts/test"]
async fn they_never_reconcile_at_once_through_a_deleted_lease_a_frozen_leader_and_a_restart() -> Result<()> {
    let (cluster, steps) = (Cluster::start("").await?, Steps::default());
    cluster.put("one/a").await?;
    let config = cluster.plane.config("admin").await?;
    let replicas = [
        Replica::start("behind", -30, config.clone(), &steps).await?,
        Replica::start("ahead", 30, config, &steps).await?,
    ];
    let leader = || replicas.iter().position(|replica| replica.election.is_leader());
    let one_leads = async || {
        eventually("one leads", async || leader().is_some()).await;
        sleep(Duration::from_secs(1)).await;
    };
    one_leads().await;

    let leases: Api<Lease> = Api::namespaced(cluster.client.clone(), "one");
    for _ in 0..2 {
        leases.delete("lease", &Default::default()).await?;
        sleep(Duration::from_secs(2)).await;
        one_leads().await;
    }

    eventually("one reconciles", async || leader().is_some() && !steps.turns().is_empty()).await;
    let frozen: usize = leader().unwrap_or_default();
    let freeze = Duration::from_secs(2 * u64::from(SECONDS));
    replicas[frozen].freezes.send(freeze)?;
    sleep(freeze).await;
    one_leads().await;
    assert!(["behind", "ahead"].iter().all(|replica| steps.turns().contains(replica)), "{:?}", steps.turns());

    let turns: usize = steps.turns().len();
    cluster.plane.run("stop-apiserver", &[]).await?;
    eventually("nobody leads", async || leader().is_none()).await;
    cluster.plane.run("start-apiserver", &[]).await?;
    eventually("one reconciles again", async || steps.turns().len() > turns).await;
    sleep(Duration::from_secs(2)).await;
    assert!(steps.turns().len() > turns);
    Ok(())
}
