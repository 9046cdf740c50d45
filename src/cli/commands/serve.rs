use std::path::PathBuf;
use std::process::ExitCode;

use ferryline::http::{Prometheus, Server, ServerBuilder, Tokens};
use ferryline::{Error, Result, Settings};
use serde_json::json;

use crate::cli::context::{Context, closing, parse_file};
use crate::cli::output::print;
use crate::maybe::Maybe;

const WARM_UP: std::time::Duration = std::time::Duration::from_secs(2);

/// Serve the store over HTTP, with its metrics
///
/// SIGTERM or Ctrl-C makes it stop accepting, finish the open changes and exit. SIGHUP makes it
/// read the tokens file again.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ferryline serve --listen 0.0.0.0:7420 --tokens tokens.toml")]
pub struct Serve {
    /// Where to listen; anything but loopback needs --tokens
    #[arg(long, default_value = "127.0.0.1:7420", value_name = "ADDR")]
    listen: String,
    /// Where to listen for LanceDB's clients and Lance's namespace, such as 127.0.0.1:7421
    #[arg(long, value_name = "ADDR")]
    lancedb_listen: Option<String>,
    /// A TOML file of bearer tokens, one of which every request must then have
    #[arg(long, value_name = "FILE")]
    tokens: Option<PathBuf>,
    /// Where other replicas forward their writes, or off [default: a free port of the --listen host]
    #[arg(long, value_name = "ADDR|off")]
    peer_listen: Option<String>,
    /// The address at which they reach that, if it is another
    #[arg(long, value_name = "ADDR")]
    peer_advertise: Option<String>,
}

impl Serve {
    fn settings(&self, context: &Context) -> Result<Settings> {
        let mut settings = context.settings()?;
        let beside_http = self
            .listen
            .rsplit_once(':')
            .map(|(host, _)| format!("{host}:0"));
        let peers = &mut settings.peers;
        peers.listen = self
            .peer_listen
            .clone()
            .or(peers.listen.take())
            .or(beside_http);
        peers.advertise = self.peer_advertise.clone().or(peers.advertise.take());
        Ok(settings)
    }

    pub async fn run(&self, context: &Context) -> Result<ExitCode> {
        let tokens = self
            .tokens
            .as_ref()
            .map(|file| parse_file(file, Tokens::from_toml));
        let (tokens, metrics) = (tokens.transpose()?, Prometheus::install()?);
        let store = context
            .builder()?
            .settings(self.settings(context)?)
            .open()
            .await?;
        // So that a new replica's first clients do not wait for the branch to be read.
        drop(tokio::time::timeout(WARM_UP, store.branch(context.branch()).snapshot()).await);
        let reloadable = self.tokens.clone().zip(tokens.clone());
        reload_on_hangup(reloadable).map_err(Error::internal)?;
        let server = Server::builder(store.clone())
            .metrics(metrics)
            .maybe(&self.lancedb_listen, ServerBuilder::lancedb)
            .maybe(tokens, ServerBuilder::tokens)
            .bind(&self.listen)?;
        let (stop, url) = (
            stop_signal().map_err(Error::internal)?,
            format!("http://{}", server.address()),
        );
        let lancedb_url = server
            .lancedb_address()
            .map(|address| format!("http://{address}"));
        tracing::info!(
            url,
            lancedb_url,
            store = store.uri(),
            peer_address = store.peer_address(),
            "serving"
        );
        let mut urls = json!({ "url": url });
        lancedb_url
            .iter()
            .for_each(|url| urls["lancedb_url"] = json!(url));
        print(context, &urls, |_| {
            let also = lancedb_url
                .iter()
                .map(|url| format!(", and for LanceDB on {url}"));
            Ok(format!("listening on {url}{}", String::from_iter(also)))
        })?;
        let stop = async {
            stop.await;
            tracing::info!("draining");
        };
        closing(&store, server.run_until(stop)).await?;
        Ok(ExitCode::SUCCESS)
    }
}

/// The handlers are in place when this returns, and not only once the future is polled.
#[cfg(unix)]
fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut term, mut interrupt) = (
        signal(SignalKind::terminate())?,
        signal(SignalKind::interrupt())?,
    );
    Ok(async move {
        tokio::select! {
            _ = term.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

#[cfg(not(unix))]
fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    Ok(async { tokio::signal::ctrl_c().await.unwrap_or(()) })
}

/// A file that cannot be used leaves the tokens as they are.
#[cfg(unix)]
fn reload_on_hangup(tokens: Option<(PathBuf, Tokens)>) -> std::io::Result<()> {
    use tokio::signal::unix::{SignalKind, signal};
    let mut hangups = signal(SignalKind::hangup())?;
    tokio::spawn(async move {
        while hangups.recv().await.is_some() {
            let Some((file, tokens)) = tokens
                .as_ref()
                .filter(|(file, _)| !crate::cli::context::is_stdin(file))
            else {
                tracing::info!("there is no tokens file to read again");
                continue;
            };
            match parse_file(file, Tokens::from_toml).map(|new| tokens.replace(&new)) {
                Ok(()) => tracing::info!("read the tokens file again"),
                Err(error) => tracing::error!(%error, "the tokens stay as they were"),
            }
        }
    });
    Ok(())
}

#[cfg(not(unix))]
fn reload_on_hangup(_: Option<(PathBuf, Tokens)>) -> std::io::Result<()> {
    Ok(())
}
