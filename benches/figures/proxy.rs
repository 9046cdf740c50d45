//! A TCP proxy on loopback that makes a local server as slow as a distant one.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::Instant;

use crate::Outcome;

/// Draws what is added to one request.
pub type Delay = fn() -> Duration;

/// Serves on a thread of its own, which the load cannot hold up. Each request reaches `server` that
/// much later.
pub fn delaying(server: SocketAddr, delay: Delay) -> Outcome<SocketAddr> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
    listener.set_nonblocking(true)?;
    let address = listener.local_addr()?;
    let serving = async move {
        let listener = TcpListener::from_std(listener)?;
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(relay(client, server, delay));
        }
        Outcome::Ok(())
    };
    std::thread::spawn(move || runtime.block_on(serving));
    Ok(address)
}

async fn relay(mut client: TcpStream, server: SocketAddr, delay: Delay) -> Outcome {
    let mut server = TcpStream::connect(server).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) =
        (client.split(), server.split());
    let (sender, mut underway) = tokio::sync::mpsc::channel(1024);
    // What a client sends after an answer is its next request.
    let is_answered = &AtomicBool::new(true);
    let receive = async move {
        let (mut bytes, mut added) = (Vec::with_capacity(64 << 10), Duration::ZERO);
        while from_client.read_buf(&mut bytes).await? > 0 {
            if is_answered.swap(false, Relaxed) {
                added = delay();
            }
            sender
                .send((Instant::now() + added, bytes.split_off(0)))
                .await?;
            bytes.reserve(64 << 10);
        }
        Outcome::Ok(())
    };
    let deliver = async {
        while let Some((due, bytes)) = underway.recv().await {
            tokio::time::sleep_until(due).await;
            to_server.write_all(&bytes).await?;
        }
        Ok(to_server.shutdown().await?)
    };
    let answer = async {
        let mut bytes = Vec::with_capacity(64 << 10);
        while from_server.read_buf(&mut bytes).await? > 0 {
            is_answered.store(true, Relaxed);
            to_client.write_all(&bytes).await?;
            bytes.clear();
        }
        Ok(())
    };
    tokio::select! {
        sent = async { tokio::try_join!(receive, deliver) } => sent.map(drop),
        answered = answer => answered,
    }
}
