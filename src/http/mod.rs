//! The HTTP front, and the Prometheus endpoint.
//!
//! ```
//! use ferryline::http::{Prometheus, Server};
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! # let schema = ferryline::Schema::from_toml("[node.Note]")?;
//! let metrics = Prometheus::install()?;
//! let store = ferryline::Store::builder(folder.path().to_string_lossy()).create(schema).await?;
//! let server = Server::builder(store.clone()).metrics(metrics).bind("127.0.0.1:0")?;
//! println!("listening on {}", server.address());
//! # let shutdown = async {};
//! server.run_until(shutdown).await?; // such as a wait for Ctrl-C
//! store.close().await?;
//! # Ok(())
//! # }
//! ```

mod access;
mod body;
mod call;
mod connection;
mod guard;
mod lancedb;
#[cfg(feature = "sim")]
mod local;
mod named_metrics;
mod prometheus;
mod reply;
mod routes;
mod server;
mod spelling;
mod tokens;

#[cfg(feature = "sim")]
pub use local::{post, post_to_lancedb};
pub use named_metrics::NamedMetrics;
pub use prometheus::{MetricsEndpoint, Prometheus};
pub use server::{Server, ServerBuilder};
pub use tokens::Tokens;
