//! A program under test, and what can be seen of it from outside.

use anyhow::{Context, Result, ensure};
use std::{
    env, fs,
    io::{BufRead, BufReader, Read},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::{Arc, Mutex},
    thread,
    time::Duration,
};

type Lines = Arc<Mutex<Vec<String>>>;

/// A running program, killed when this is dropped.
#[derive(Debug)]
pub struct Process {
    child: Child,
    stdout: Lines,
    stderr: Lines,
}

/// The path of a program that cargo built with the same profile as this one.
pub fn sibling(relative: &str) -> Result<PathBuf> {
    let this = env::current_exe()?;
    let found = this.ancestors().skip(1).take(2).map(|dir| dir.join(relative)).find(|path| path.is_file());
    found.with_context(|| format!("{relative} is not built; the scripts in scripts/ build it"))
}

/// The path of one of `kube-lockfree`'s examples.
pub fn built_example(name: &str) -> Result<PathBuf> {
    sibling(&format!("examples/{name}"))
}

fn collect(pipe: Option<impl Read + Send + 'static>) -> Result<Lines> {
    let (lines, pipe) = (Lines::default(), pipe.context("no pipe")?);
    let sink = Arc::clone(&lines);
    thread::spawn(move || {
        BufReader::new(pipe).lines().map_while(Result::ok).for_each(|line| sink.lock().unwrap().push(line))
    });
    Ok(lines)
}

pub(crate) fn signal(name: &str, process: u32) -> Result<()> {
    let status = Command::new("sh").args(["-c", &format!("kill -{name} {process}")]).status()?;
    ensure!(status.success(), "could not send {name}");
    Ok(())
}

fn count(lines: &Lines, text: &str) -> usize {
    lines.lock().unwrap().iter().filter(|line| line.contains(text)).count()
}

impl Process {
    /// Starts `program` against the cluster of `kubeconfig`, and no other.
    pub fn start(program: &Path, arguments: &[&str], kubeconfig: &Path) -> Result<Self> {
        let mut command = Command::new(program);
        command.args(arguments).env_clear().env("KUBECONFIG", kubeconfig).env("NO_COLOR", "1");
        let mut child = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        Ok(Self { stdout: collect(child.stdout.take())?, stderr: collect(child.stderr.take())?, child })
    }

    /// How many lines of standard output contain `text`.
    pub fn printed(&self, text: &str) -> usize {
        count(&self.stdout, text)
    }

    /// The rest of each line of standard output that begins with `start`.
    pub fn lines_after(&self, start: &str) -> Vec<String> {
        self.stdout
            .lock()
            .unwrap()
            .iter()
            .filter_map(|line| line.strip_prefix(start).map(Into::into))
            .collect()
    }

    /// Waits for a line `NAME=FIGURE` on standard output.
    pub async fn figure(&self, name: &str) -> Result<f64> {
        let figures = || self.lines_after(&format!("{name}="));
        crate::eventually(&format!("{name} is printed"), async || !figures().is_empty()).await;
        Ok(figures()[0].parse()?)
    }

    /// How many lines of standard error contain `text`.
    pub fn logged(&self, text: &str) -> usize {
        count(&self.stderr, text)
    }

    /// The last lines of standard error.
    pub fn log_tail(&self) -> String {
        let lines = self.stderr.lock().unwrap();
        lines[lines.len().saturating_sub(15)..].join("\n")
    }

    /// How many files and sockets it has open (Linux only).
    pub fn open_files(&self) -> Result<usize> {
        Ok(std::fs::read_dir(format!("/proc/{}/fd", self.child.id()))?.count())
    }

    /// Sends a signal, such as `STOP` or `CONT`.
    pub fn signal(&self, name: &str) -> Result<()> {
        signal(name, self.child.id())
    }

    /// Resident memory in MiB. Linux only, as are the other measures.
    pub fn resident_mib(&self) -> Result<f64> {
        self.status_mib("VmRSS:")
    }

    /// The highest resident memory since [`Self::reset_peak`], in MiB.
    pub fn peak_mib(&self) -> Result<f64> {
        self.status_mib("VmHWM:")
    }

    /// Starts a new period for [`Self::peak_mib`].
    pub fn reset_peak(&self) -> Result<()> {
        Ok(fs::write(self.proc("clear_refs"), "5")?)
    }

    /// User and system time so far.
    pub fn cpu_time(&self) -> Result<Duration> {
        let stat = fs::read_to_string(self.proc("stat"))?;
        let fields = stat.rsplit_once(')').context("malformed stat")?.1.split_whitespace();
        let ticks: u64 = fields.skip(11).take(2).map(str::parse::<u64>).sum::<Result<_, _>>()?;
        Ok(Duration::from_millis(ticks * 10))
    }

    fn status_mib(&self, field: &str) -> Result<f64> {
        let status = fs::read_to_string(self.proc("status"))?;
        let kib = status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().next());
        Ok(kib.context("the process has exited")?.parse::<f64>()? / 1024.0)
    }

    fn proc(&self, file: &str) -> String {
        format!("/proc/{}/{file}", self.child.id())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}
