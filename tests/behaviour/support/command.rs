//! Runs the real `ferryline` binary.

use std::ffi::OsStr;
use std::io::Write;
use std::process::{Child, Command, Stdio};

use serde_json::Value;

use super::Site;

pub struct Ran {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    pub fn of(child: Child) -> Self {
        let output = child.wait_with_output().unwrap();
        Self {
            status: output.status.code().unwrap(),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }

    pub fn text(&self) -> &str {
        assert_eq!(self.status, 0, "{}", self.stderr);
        &self.stdout
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(self.text()).unwrap()
    }

    /// The exit status, and the error that `--json` printed.
    pub fn error(&self) -> (i32, Value) {
        assert_eq!(self.stdout, "");
        let printed: Value = serde_json::from_str(&self.stderr).expect(&self.stderr);
        (self.status, printed["error"].clone())
    }
}

impl Site {
    /// A program whose environment names this site and nothing else.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("FERRYLINE_STORE", &self.uri);
        command.env("AWS_EC2_METADATA_DISABLED", "true");
        command.envs(self.variables.iter().cloned());
        command.stdin(Stdio::piped());
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn spawn(&self, arguments: &[&str]) -> Child {
        let mut command = self.command(env!("CARGO_BIN_EXE_ferryline"));
        command.args(arguments).spawn().unwrap()
    }

    pub fn cli(&self, arguments: &[&str]) -> Ran {
        Ran::of(self.spawn(arguments))
    }

    pub fn cli_with_input(&self, arguments: &[&str], input: &str) -> Ran {
        let mut child = self.spawn(arguments);
        feed(&mut child, input);
        Ran::of(child)
    }
}

pub fn feed(child: &mut Child, input: &str) {
    let mut stdin = child.stdin.take().unwrap();
    stdin.write_all(input.as_bytes()).unwrap();
}

/// The program of one of the examples, if it has been built.
pub fn example(name: &str) -> Option<std::path::PathBuf> {
    let name = format!("examples/{name}{}", std::env::consts::EXE_SUFFIX);
    let program = std::path::Path::new(env!("CARGO_BIN_EXE_ferryline")).with_file_name(name);
    if !program.exists() {
        super::leave_out("the example to be built, as `cargo test --workspace` does");
    }
    program.exists().then_some(program)
}
