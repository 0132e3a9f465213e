//! Runs the binary: to its end, or in the background and never past the test.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
};

use rustix::process::{Pid, Signal, getpriority_process, kill_process};
use serde_json::Value;

use super::wait_for;

pub const PASSPHRASE: &str = "correct-horse";
pub const PIN: &str = "735190";

/// The binary, run in `dir`, with none of the caller's `QUORATE_*` variables.
pub fn quorate(dir: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_quorate"));
    for name in [
        "QUORATE_RPC",
        "QUORATE_GENESIS",
        "QUORATE_HOME",
        "QUORATE_TOKEN",
        "QUORATE_PROFILE",
        "QUORATE_PASSPHRASE_FILE",
        "QUORATE_PIN_FILE",
        "HTTPS_PROXY",
        "https_proxy",
    ] {
        command.env_remove(name);
    }
    command.current_dir(dir);
    // For the keys that are encrypted, or in the module that a test has set up.
    command.env("SOFTHSM2_CONF", dir.join("softhsm.conf"));
    command.envs([("QUORATE_PASSPHRASE", PASSPHRASE), ("QUORATE_PIN", PIN)]);
    command
}

/// A command that has ended.
#[derive(Debug)]
#[must_use]
pub struct Run {
    pub command: String,
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    /// Runs a command to its end, within the deadline.
    #[track_caller]
    pub fn of(command: &mut Command) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let [stdout, stderr] = ["stdout", "stderr"].map(|name| folder.path().join(name));
        command.stdin(Stdio::null());
        command
            .stdout(File::create(&stdout).unwrap())
            .stderr(File::create(&stderr).unwrap());
        let code = Process {
            child: command.spawn().unwrap(),
            log: stderr.clone(),
        }
        .wait()
        .code();
        let [stdout, stderr] = [stdout, stderr].map(|path| read(&path));
        Self {
            command: format!("{command:?}"),
            code,
            stdout,
            stderr,
        }
    }

    /// Demands success, and gives the standard output.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(
            self.code,
            Some(0),
            "{}\n{}{}",
            self.command,
            self.stdout,
            self.stderr
        );
        self.stdout
    }

    /// Demands success and one JSON value.
    #[track_caller]
    pub fn json(self) -> Value {
        let stdout = self.ok();
        serde_json::from_str(&stdout).unwrap_or_else(|error| panic!("{error} in {stdout}"))
    }

    /// Demands this exit status, and this text on standard error. Gives the standard output.
    #[track_caller]
    pub fn fails(self, code: i32, cause: &str) -> String {
        assert!(
            self.code == Some(code) && self.stderr.contains(cause),
            "expected {code} and {cause:?}: {self:#?}"
        );
        self.stdout
    }
}

fn read(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into()
}

/// A child that is killed and reaped when dropped.
pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    /// Both outputs are added to `log`. Standard input stays open for as long as this value lives.
    pub fn spawn(command: &mut Command, log: PathBuf) -> Self {
        let file = File::options()
            .create(true)
            .append(true)
            .open(&log)
            .unwrap();
        command
            .stdin(Stdio::piped())
            .stdout(file.try_clone().unwrap())
            .stderr(file);
        Self {
            child: command.spawn().unwrap(),
            log,
        }
    }

    pub fn log(&self) -> String {
        read(&self.log)
    }

    /// The name and nice value of each thread.
    pub fn threads(&self) -> Vec<(String, i32)> {
        let tasks = std::fs::read_dir(format!("/proc/{}/task", self.child.id())).unwrap();
        let describe = |task: std::fs::DirEntry| {
            let name = std::fs::read_to_string(task.path().join("comm")).ok()?;
            let id = Pid::from_raw(task.file_name().to_str()?.parse().ok()?);
            Some((name.trim().to_owned(), getpriority_process(id).ok()?))
        };
        tasks.flatten().filter_map(describe).collect()
    }

    pub fn exited(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap()
    }

    pub fn signal(&mut self, signal: Signal) {
        assert_eq!(
            self.exited(),
            None,
            "the process had already ended:\n{}",
            self.log()
        );
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        wait_for("a process to end", || self.exited())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
