//! Control planes, fleets, faults and a simulated cluster, for the tests, the demo and the benchmarks.

mod control_plane;
pub mod faults;
mod fleet;
pub mod pods;
mod process;
mod scenario;
mod shorthand;
pub mod simulation;

pub use control_plane::ControlPlane;
pub use fleet::{Fleet, Kind, Size};
pub use process::{Process, built_example, sibling};
pub use scenario::Scenario;
pub use shorthand::{Purpose, Shorthand};

use std::time::Duration;
use tokio::time::{Instant, sleep};

/// Polls `holds` until it does.
///
/// # Panics
/// After 90 seconds, naming `what`.
pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(90);
    while !holds().await {
        assert!(Instant::now() < deadline, "timed out waiting until {what}");
        sleep(Duration::from_millis(25)).await;
    }
}

/// Compiles every Rust snippet in the manual. `scripts/checks/install` builds those of the getting-started page.
#[cfg(doctest)]
mod manual {
    macro_rules! pages {
        ($($name:ident: $path:literal,)*) => {$(
            #[doc = include_str!(concat!("../../", $path))]
            mod $name {}
        )*};
    }

    pages! {
        readme: "README.md",
        caches: "docs/caches.md",
        changelog: "CHANGELOG.md",
        contributing: "CONTRIBUTING.md",
        controllers: "docs/controllers.md",
        derived: "docs/derived.md",
        design: "docs/design.md",
        guarantees: "docs/guarantees.md",
        memory: "docs/memory.md",
        migrating: "docs/migrating.md",
        operating: "docs/operating.md",
        performance: "docs/performance.md",
        testing: "docs/testing.md",
        testing_an_operator: "docs/testing-an-operator.md",
    }
}
