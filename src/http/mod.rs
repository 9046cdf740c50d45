//! The HTTP front, and the Prometheus endpoint.
//!
//! ```no_run
//! use ferryline::Store;
//! use ferryline::http::{Prometheus, Server};
//!
//! # async fn example() -> ferryline::Result<()> {
//! let metrics = Prometheus::install()?;
//! let store = Store::open("graph").await?;
//! let server = Server::builder(store.clone()).metrics(metrics).bind("127.0.0.1:7420")?;
//! server.run_until(async { tokio::signal::ctrl_c().await.unwrap_or(()) }).await?;
//! store.close().await
//! # }
//! ```

mod access;
mod body;
mod call;
mod connection;
mod guard;
mod prometheus;
mod reply;
mod routes;
mod server;
mod tokens;

pub use prometheus::{MetricsEndpoint, Prometheus};
pub use server::{Server, ServerBuilder};
pub use tokens::Tokens;
