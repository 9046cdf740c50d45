//! Which commands take `--branch` and `--author`. Both may appear anywhere on the command line, so
//! clap accepts them everywhere, and they are refused here.

use clap::error::ErrorKind;
use clap::parser::ValueSource;
use clap::{ArgMatches, Command};

const TAKE_BRANCH: [&str; 27] = [
    "branch create",
    "branch diff",
    "changes",
    "cleanup",
    "consumer commit",
    "consumer delete",
    "consumer list",
    "export",
    "get",
    "history",
    "import",
    "index create",
    "index drop",
    "index list",
    "load",
    "log",
    "merge",
    "optimize",
    "restore",
    "revert",
    "schema apply",
    "schema show",
    "search",
    "sql",
    "tables",
    "tag create",
    "write",
];

/// Their commits name an author, or they filter by one.
const TAKE_AUTHOR: [&str; 10] = [
    "branch delete",
    "import",
    "init",
    "load",
    "log",
    "merge",
    "restore",
    "revert",
    "schema apply",
    "write",
];

/// They change nothing, and an author could not be taken for a filter. A script may then pass the
/// same options to all its commands.
const ONLY_READ: [&str; 17] = [
    "backup",
    "branch list",
    "commit",
    "completions",
    "consumer list",
    "export",
    "get",
    "index list",
    "schema infer",
    "schema show",
    "search",
    "sql",
    "status",
    "tables",
    "tag list",
    "usage",
    "verify",
];

fn takes(command: &str, option: &str) -> bool {
    match option {
        "branch" => TAKE_BRANCH.contains(&command),
        _ => TAKE_AUTHOR.contains(&command) || ONLY_READ.contains(&command),
    }
}

/// Leaves each out of the help of the commands that have no use for it.
pub fn hide_unused(mut root: Command) -> Command {
    fn hide(command: Command, name: &str) -> Command {
        if command.has_subcommands() {
            return command.mut_subcommands(|inner| {
                let name = format!("{name} {}", inner.get_name());
                hide(inner, name.trim_start())
            });
        }
        command.mut_args(|option| match option.get_id().as_str() {
            "branch" => option.hide(!TAKE_BRANCH.contains(&name)),
            "author" if name == "log" => {
                option.help("Only the commits that hold a write of this author")
            }
            "author" => option.hide(!TAKE_AUTHOR.contains(&name)),
            _ => option,
        })
    }
    root.build();
    hide(root, "")
}

pub fn refuse_unused(root: &mut Command, matches: &ArgMatches) -> Result<(), clap::Error> {
    let path = std::iter::successors(matches.subcommand(), |(_, inner)| inner.subcommand());
    let command = Vec::from_iter(path.map(|(name, _)| name)).join(" ");
    let is_given = |option| matches.value_source(option) == Some(ValueSource::CommandLine);
    match ["branch", "author"]
        .into_iter()
        .find(|option| is_given(option) && !takes(&command, option))
    {
        Some(option) => {
            let message = format!("`ferryline {command}` does not take --{option}");
            Err(root.error(ErrorKind::UnknownArgument, message))
        }
        None => Ok(()),
    }
}
