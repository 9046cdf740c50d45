use std::process::ExitCode;

use clap::CommandFactory;
use clap_complete::Shell;
use ferryline::Result;

use crate::cli::Cli;
use crate::cli::output::print_lines;

/// Print a script with which a shell completes commands and options
#[derive(clap::Args)]
#[command(after_help = "Example:\n  source <(ferryline completions bash)")]
pub struct Completions {
    /// The shell
    shell: Shell,
}

impl Completions {
    pub fn run(&self) -> Result<ExitCode> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "ferryline", &mut script);
        print_lines([String::from_utf8_lossy(&script).into_owned()]).map(|_| ExitCode::SUCCESS)
    }
}
