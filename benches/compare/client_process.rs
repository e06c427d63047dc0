//! A benchmarked client's process, measured from outside.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

/// Maximum time for a client to print its result.
const TIMEOUT: Duration = Duration::from_secs(120);
const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// Builds the clients that are not part of this program.
pub fn build() {
    if std::env::var_os("SKIP_BUILD").is_some() {
        return;
    }
    for which in [
        "--features cli --example drain --target-dir target",
        "--manifest-path benches/rivals/Cargo.toml --target-dir target/rivals",
    ] {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.current_dir(ROOT).args(["build", "--release", "--quiet"]).args(which.split(' '));
        assert!(cargo.status().expect("cargo runs").success(), "cannot build {which}");
    }
}

/// The file of the certificate authority that clients trust.
pub fn get_ca_path() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("compare-ca.pem")
}

/// Killed when it is dropped.
pub struct ClientProcess {
    name: String,
    process: Child,
}

impl ClientProcess {
    /// `name` is a program with its arguments: `cuestream`, or a binary of `benches/rivals`.
    pub fn start(name: &str, url: &str, entries: u64) -> Self {
        let mut arguments = name.split(' ');
        let this = std::env::current_exe().expect("this program has a path");
        let program = match (arguments.next().unwrap_or_default(), arguments.clone().next()) {
            ("cuestream", Some("function" | "actor" | "batch" | "view")) => {
                Path::new(ROOT).join("target/release/examples/drain")
            }
            ("cuestream", _) => this,
            (rival, _) => Path::new(ROOT).join("target/rivals/release").join(rival),
        };
        let process = Command::new(program)
            .env("SSL_CERT_FILE", get_ca_path())
            .args(arguments)
            .envs([("REDIS_URL", url), ("ENTRIES", &entries.to_string())])
            .stdout(Stdio::piped())
            .spawn();
        Self { name: name.into(), process: process.expect("the client starts") }
    }

    /// Reads the one line that the client prints.
    pub fn read_result(&mut self) -> String {
        let output = BufReader::new(self.process.stdout.take().expect("the result is read once"));
        let (sender, line) = mpsc::channel();
        std::thread::spawn(move || sender.send(output.lines().next()));
        match line.recv_timeout(TIMEOUT) {
            Ok(Some(Ok(line))) => line,
            failure => panic!("{} printed no result: {failure:?}", self.name),
        }
    }

    pub fn get_cpu_time(&self) -> Duration {
        let threads = fs::read_dir(format!("/proc/{}/task", self.process.id())).expect("it runs");
        let nanos = threads.filter_map(|thread| {
            let stats = fs::read_to_string(thread.ok()?.path().join("schedstat")).ok()?;
            stats.split(' ').next()?.parse::<u64>().ok()
        });
        Duration::from_nanos(nanos.sum())
    }

    /// Its resident memory in MiB: `VmRSS` now, or `VmHWM` at its peak.
    pub fn get_memory_mib(&self, which: &str) -> f64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.process.id()));
        let status = status.expect("it runs");
        let kib = status.split_once(which).and_then(|(_, rest)| rest.split_whitespace().nth(1));
        kib.and_then(|kib| kib.parse::<f64>().ok()).expect("Linux reports memory") / 1024.0
    }
}

impl Drop for ClientProcess {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
