//! Running the program.

use serde_json::Value;
use std::process::{Command, Output};

/// The program with these arguments, and none of the caller's settings.
pub fn uet(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_uet"));
    // The timeout turns a hang into a failure.
    command.args(arguments.split_whitespace()).env_clear().env("UET_TIMEOUT", "60");
    command
}

#[derive(Debug)]
pub struct Ended {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Ended {
    fn from(output: Output) -> Self {
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { status: output.status.code(), stdout, stderr }
    }
}

impl Ended {
    pub fn json(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).expect(line)).collect()
    }
}

#[track_caller]
pub fn run(command: &mut Command, status: i32) -> Ended {
    let ended = Ended::from(command.output().unwrap());
    assert_eq!(ended.status, Some(status), "{command:?}: {}", ended.stderr);
    ended
}
