//! The binary, run as a process.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, ExitStatus, Output, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

pub fn boostermq(home: &Path, arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_boostermq"));
    command.args(arguments).env_clear().env("HOME", home).current_dir(home);
    command
}

pub fn stdout_of(output: Output) -> String {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

pub fn failure_of(output: Output) -> String {
    assert_eq!(output.status.code(), Some(1));
    String::from_utf8(output.stderr).unwrap()
}

/// Killed when dropped.
pub struct Process {
    child: Child,
    stdout: BufReader<ChildStdout>,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let mut child =
            command.env("BOOSTERMQ_LOG", "error").stdout(Stdio::piped()).spawn().unwrap();
        Self { stdout: BufReader::new(child.stdout.take().unwrap()), child }
    }

    pub fn broker(home: &Path, more: &str) -> (Self, String) {
        std::fs::write(home.join("broker.conf"), format!("{}{more}", super::SMALL)).unwrap();
        let mut process = Self::spawn(&mut boostermq(home, &["broker", "-c", "broker.conf"]));
        let address = process.text_between(", ", "] boot success");
        (process, address)
    }

    /// Reads on to the first line that has `end`.
    pub fn text_between(&mut self, start: &str, end: &str) -> String {
        loop {
            let mut line = String::new();
            assert_ne!(
                self.stdout.read_line(&mut line).unwrap(),
                0,
                "the process ended without {end:?}"
            );
            if let Some((_, rest)) = line.split_once(start)
                && let Some((text, _)) = rest.split_once(end)
            {
                return text.to_owned();
            }
        }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.id() as i32), signal).unwrap();
    }

    pub fn wait(mut self) -> ExitStatus {
        self.child.wait().unwrap()
    }

    /// A field of `/proc/PID/status`, in MiB.
    pub fn memory_mib(&self, field: &str) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.id())).unwrap();
        let line = status.lines().find(|line| line.starts_with(field)).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() / 1024
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
