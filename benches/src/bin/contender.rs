//! One measurement in a process of its own, as CPU time, resident memory and the heap are the process's.
//!
//! - `case NAME` runs all contenders of a data structure case, and prints their costs.
//! - `scenario NAME CONTENDER` and `sweep POSITION SIZE` run on the playback server, and print their result.
//! - `settled-test` runs one test on the in-memory server, and prints how long it took.
//! - `apps CONTENDER [owns]`, `pods CONTENDER` and `secrets CONTENDER READS` run on the cluster of `KUBECONFIG` until
//!   they are killed.

use anyhow::{Context, Result, bail};
use benches::{
    cases,
    operator::{caches, live, scenarios, sweep},
    settled,
};

fn main() -> Result<()> {
    let result = match Vec::from_iter(std::env::args().skip(1).map(|argument| &*argument.leak()))[..] {
        ["case", name] => {
            let case = cases::all().into_iter().find(|it| it.name == name).context("no such case")?;
            return Ok(serde_json::to_writer(std::io::stdout(), &case.measure())?);
        }
        ["scenario", name, contender] => {
            scenarios::ALL.iter().find(|it| it.name == name).context("no such scenario")?.measure(contender)
        }
        ["sweep", position, size] => {
            sweep::ALL.get(position.parse::<usize>()?).context("no such dimension")?.measure(size.parse()?)
        }
        ["settled-test"] => settled::measure()?,
        ["apps", contender, ref owns @ ..] => return live::apps(contender, owns == ["owns"]),
        ["pods", contender] => return caches::pods(contender),
        ["secrets", contender, reads] => return caches::secrets(contender, reads),
        _ => bail!("see the top of {}", file!()),
    };
    println!("{result}");
    Ok(())
}
