//! One file for each command.

mod backup;
mod branch;
mod changes;
mod cleanup;
mod commit;
mod completions;
mod consumer;
mod diff;
mod export;
mod get;
mod history;
mod import;
mod index;
mod init;
mod load;
mod log;
mod merge;
mod optimize;
mod restore;
mod revert;
mod schema;
mod search;
mod serve;
mod sim;
mod sql;
mod status;
mod tables;
mod tag;
mod usage;
mod verify;
mod write;

use std::process::ExitCode;

use ferryline::Result;

use super::context::Context;

#[derive(clap::Subcommand)]
pub enum Command {
    Init(init::Init),
    Write(write::Write),
    Load(load::Load),
    Import(import::Import),
    Get(get::Get),
    Sql(sql::Sql),
    Search(search::Search),
    Export(export::Export),
    Tables(tables::Tables),
    Log(log::Log),
    Commit(commit::Commit),
    History(history::History),
    Diff(diff::Diff),
    Changes(changes::Changes),
    #[command(subcommand)]
    Consumer(consumer::Consumer),
    Merge(merge::Merge),
    Revert(revert::Revert),
    Restore(restore::Restore),
    #[command(subcommand)]
    Branch(branch::Branch),
    #[command(subcommand)]
    Tag(tag::Tag),
    #[command(subcommand)]
    Schema(schema::Schema),
    #[command(subcommand)]
    Index(index::Index),
    Cleanup(cleanup::Cleanup),
    Optimize(optimize::Optimize),
    Usage(usage::Usage),
    Verify(verify::Verify),
    Backup(backup::Backup),
    Serve(serve::Serve),
    Status(status::Status),
    Sim(sim::Sim),
    Completions(completions::Completions),
}

impl Command {
    /// What is logged unless `FERRYLINE_LOG` says otherwise.
    pub fn default_log(&self) -> &'static str {
        match self {
            Self::Serve(_) => "info",
            _ => "off",
        }
    }

    pub async fn run(&self, context: &Context) -> Result<ExitCode> {
        match self {
            Self::Init(command) => command.run(context).await,
            Self::Write(command) => command.run(context).await,
            Self::Load(command) => command.run(context).await,
            Self::Import(command) => command.run(context).await,
            Self::Get(command) => command.run(context).await,
            Self::Sql(command) => command.run(context).await,
            Self::Search(command) => command.run(context).await,
            Self::Index(command) => command.run(context).await,
            Self::Tables(command) => command.run(context).await,
            Self::Log(command) => command.run(context).await,
            Self::Commit(command) => command.run(context).await,
            Self::History(command) => command.run(context).await,
            Self::Consumer(command) => command.run(context).await,
            Self::Revert(command) => command.run(context).await,
            Self::Status(command) => command.run(context).await,
            Self::Diff(command) => command.run(context).await,
            Self::Changes(command) => command.run(context).await,
            Self::Merge(command) => command.run(context).await,
            Self::Restore(command) => command.run(context).await,
            Self::Cleanup(command) => command.run(context).await,
            Self::Optimize(command) => command.run(context).await,
            Self::Usage(command) => command.run(context).await,
            Self::Verify(command) => command.run(context).await,
            Self::Backup(command) => command.run(context).await,
            Self::Branch(command) => command.run(context).await,
            Self::Tag(command) => command.run(context).await,
            Self::Schema(command) => command.run(context).await,
            Self::Export(command) => command.run(context).await,
            Self::Serve(command) => command.run(context).await,
            Self::Sim(command) => command.run(context).await,
            Self::Completions(command) => command.run(),
        }
    }
}
