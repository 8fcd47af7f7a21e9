use anyhow::Result;
use std::time::Duration;
use testbed::{Fleet, Kind, Scenario, Size, built_example, eventually, faults::Fault};

/// Pauses the operator while `changes` are made, and waits until all three of its watches have had to relist.
async fn disconnected(scenario: &Scenario, changes: impl Future<Output = Result<()>>) -> Result<()> {
    let relisted = || scenario.operator.logged("watch recovered");
    let (expired_before, relisted_before) = (scenario.operator.logged("answered 410"), relisted());
    scenario.operator.signal("STOP")?;
    scenario.plane.in_a_gap(changes).await?;
    scenario.operator.signal("CONT")?;
    eventually("every watch has relisted", async || {
        scenario.operator.logged("answered 410") >= expired_before + 3 && relisted() >= relisted_before + 3
    })
    .await;
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a control plane; run scripts/test"]
async fn a_disconnect_leaves_no_app_stale_and_an_idle_relist_reconciles_none() -> Result<()> {
    let scenario = Scenario::start(&built_example("operator")?, Size::DEFAULT).await?;
    let fleet = &scenario.fleet;
    Fleet::for_each(0..300, async |number| fleet.delete(Kind::ALL[number % 3], number * 4).await).await?;
    // A watch whose last event was a delete would relist without waiting for the 410.
    Fleet::for_each(0..3, async |kind| fleet.write(Kind::ALL[kind], 1, 2).await).await?;
    assert_eq!(scenario.settle().await?, 1100);

    // In each kind: some are created, most edited, some deleted, and some re-created.
    let change = async |step: usize| {
        let (kind, number) = (Kind::ALL[step % 3], step / 3);
        if number % 10 == step % 3 * 2 + 1 || number % 10 == 9 {
            fleet.delete(kind, number).await?;
        }
        if number % 10 == 9 && number % 3 == step % 3 { Ok(()) } else { fleet.write(kind, number, 1).await }
    };
    disconnected(&scenario, Fleet::for_each(0..3600, change)).await?;
    assert_eq!(scenario.settle().await?, 1160);

    let before = scenario.reconciles();
    disconnected(&scenario, async { Ok(()) }).await?;
    tokio::time::sleep(Duration::from_secs(2)).await;
    assert_eq!(scenario.reconciles(), before);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a control plane; run scripts/test"]
async fn churn_under_every_fault_leaves_no_app_stale() -> Result<()> {
    // Its ConfigMaps are in an ordinary cache, so both kinds meet each fault.
    let size = Size { namespaces: 10, apps: 600 };
    let scenario = Scenario::start_with(&built_example("operator")?, &["--secrets-on-demand"], size).await?;
    scenario.settle().await?;
    for (seed, fault) in (0..).zip(Fault::ALL) {
        let inflict = async {
            fault.inflict(&scenario).await?;
            tokio::time::sleep(Duration::from_secs(1)).await;
            Ok(())
        };
        assert!(scenario.churning(&Kind::ALL, seed, inflict).await? > 0, "{fault:?}");
        assert!(scenario.settle().await? > 400, "{fault:?}");
    }
    Ok(())
}
