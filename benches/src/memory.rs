//! What each kind of cache holds and costs, on a real control plane.

use crate::{
    OURS,
    cluster::{ROUNDS, at_rest},
    operator::caches::{REFLECTOR, REFLECTOR_STRIPPED, SECRETS_NAMESPACE},
    report::Measured,
    scaled,
};
use anyhow::Result;
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{Api, Client, api::PostParams};
use serde_json::json;
use testbed::{ControlPlane, Fleet, Process, pods};
use tokio::runtime::Runtime;

const SECRET_BYTES: usize = 20_000;

/// The cases of 10,000 Pods.
pub const OF_PODS: [(&str, &str); 5] = [
    ("packed-rss", "MiB"),
    ("packed-list-cpu", "ms"),
    ("stripped-rss", "MiB"),
    ("stripped-list-cpu", "ms"),
    ("packed-read", "µs"),
];

/// The cases of 20,000 Secrets.
pub const OF_SECRETS: [(&str, &str); 6] = [
    ("on-demand-rss", "MiB"),
    ("on-demand-start-cpu", "ms"),
    ("on-demand-all-rss", "MiB"),
    ("on-demand-all-cpu", "ms"),
    ("on-demand-cold-read", "µs"),
    ("on-demand-warm-read", "µs"),
];

/// Measures either group of cases, or both.
pub fn measure(of_pods: bool, of_secrets: bool) -> Result<Vec<Measured>> {
    Runtime::new()?.block_on(async {
        let (plane, mut measured) = (ControlPlane::start("")?, Vec::new());
        if of_pods {
            measured.extend(measure_pods(&plane).await?);
        }
        if of_secrets {
            measured.extend(measure_secrets(&plane).await?);
        }
        Ok(measured)
    })
}

/// Adds a process's memory, and its CPU time so far.
fn add(process: &Process, name: &'static str, [rss, cpu]: [&mut Measured; 2]) -> Result<()> {
    rss.add(name, process.resident_mib()?);
    cpu.add(name, process.cpu_time()?.as_secs_f64() * 1000.0);
    Ok(())
}

async fn measure_pods(plane: &ControlPlane) -> Result<[Measured; 5]> {
    pods::seed(&plane.client("admin").await?, scaled(10_000)).await?;
    let mut measured = OF_PODS.map(|(case, unit)| Measured::new(case, 2, unit));
    let [packed_rss, packed_cpu, stripped_rss, stripped_cpu, read] = &mut measured;
    let start = async |contender: &str| at_rest(plane, &["pods", contender], 1, 0).await;
    for _ in 0..ROUNDS {
        add(&start("packed").await?, OURS, [packed_rss, packed_cpu])?;
        add(&start("stripped").await?, OURS, [stripped_rss, stripped_cpu])?;
        for peer in [REFLECTOR, REFLECTOR_STRIPPED] {
            let process = start(peer).await?;
            add(&process, peer, [packed_rss, packed_cpu])?;
            add(&process, peer, [stripped_rss, stripped_cpu])?;
        }
        let process = start("unpack").await?;
        read.add(OURS, process.figure("unpack").await?);
        read.add("clone", process.figure("clone").await?);
    }
    Ok(measured)
}

async fn measure_secrets(plane: &ControlPlane) -> Result<[Measured; 6]> {
    seed_secrets(&plane.client("admin").await?, scaled(20_000)).await?;
    let mut measured = OF_SECRETS.map(|(case, unit)| Measured::new(case, 2, unit));
    let [rss, cpu, all_rss, all_cpu, cold, warm] = &mut measured;
    let start = async |reads: &str| at_rest(plane, &["secrets", OURS, reads], 2, 1).await;
    for _ in 0..ROUNDS {
        let process = start(&scaled(200).to_string()).await?;
        add(&process, OURS, [rss, cpu])?;
        cold.add(OURS, process.figure("cold").await?);
        cold.add("api-get", process.figure("api-get").await?);
        warm.add(OURS, process.figure("warm").await?);
        warm.add("tracked-get", process.figure("tracked-get").await?);
        drop(process);

        add(&start("all").await?, OURS, [all_rss, all_cpu])?;
        let process = at_rest(plane, &["secrets", REFLECTOR, "all"], 1, 0).await?;
        add(&process, REFLECTOR, [rss, cpu])?;
        add(&process, REFLECTOR, [all_rss, all_cpu])?;
    }
    Ok(measured)
}

async fn seed_secrets(client: &Client, count: usize) -> Result<()> {
    ControlPlane::add_namespace(client, SECRETS_NAMESPACE).await?;
    let api: Api<Secret> = Api::namespaced(client.clone(), SECRETS_NAMESPACE);
    Fleet::for_each(0..count, async |number| {
        let mut key = vec![0; SECRET_BYTES];
        fastrand::Rng::with_seed(number as u64).fill(&mut key);
        let metadata =
            json!({ "name": number.to_string(), "labels": { "app": format!("shop-{}", number / 20) } });
        let secret = json!({ "metadata": metadata, "data": { "key": ByteString(key) } });
        api.create(&PostParams::default(), &serde_json::from_value(secret)?).await?;
        Ok(())
    })
    .await
}
