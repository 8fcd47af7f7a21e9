//! A start with much to do, on default settings.

use anyhow::Result;
use std::time::{Duration, Instant};
use testbed::{Scenario, Size, built_example};

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a control plane; run scripts/test"]
async fn a_start_with_2000_status_writes_due_has_no_error_and_few_open_files() -> Result<()> {
    let scenario = Scenario::start(&built_example("operator")?, Size { namespaces: 10, apps: 2000 }).await?;
    let (mut most_open_files, began_at) = (0, Instant::now());
    while scenario.reconciles() < 4000 {
        assert!(began_at.elapsed() < Duration::from_secs(300), "{}", scenario.operator.log_tail());
        if cfg!(target_os = "linux") {
            most_open_files = most_open_files.max(scenario.operator.open_files()?);
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    assert_eq!(scenario.settle().await?, 2000);
    assert!(most_open_files < 100, "{most_open_files} open files");
    // One reconcile writes each status, and one follows its echo.
    assert_eq!(
        (scenario.reconciles(), scenario.operator.logged("WARN")),
        (4000, 0),
        "{}",
        scenario.operator.log_tail()
    );
    Ok(())
}
