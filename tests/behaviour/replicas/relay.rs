//! The network in front of a publisher, which a test can stall or cut.

use std::sync::Arc;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::*;

/// Whether a direction is stalled, and how many packets wait there.
type Valve = watch::Sender<(bool, usize)>;

pub struct Relay {
    pub calls: Valve,
    pub answers: Valve,
    /// The version of the protocol that senders seem to speak.
    pub version: watch::Sender<u8>,
    /// Tells the senders that the connections are gone, and leaves the publisher's ends open.
    cut: watch::Sender<bool>,
    /// Dropping it closes them all.
    pub sockets: JoinSet<()>,
}

impl Relay {
    /// A new store's publisher, which the others reach at its port of another loopback address.
    pub async fn with_publisher(site: &Site) -> (Self, Handle) {
        site.create().await;
        let site = listening(site)
            .with(|settings| settings.peers.advertise = Some("127.0.0.2:0".to_owned()));
        let publisher = site.open().await;
        publisher.write(note()).await;
        let front = publisher.store.peer_address().unwrap();
        let (listener, back) = (
            TcpListener::bind(front).await.unwrap(),
            Arc::new(front.replace("127.0.0.2", "127.0.0.1")),
        );
        let (calls, answers, cut) = (
            Valve::default(),
            Valve::default(),
            watch::Sender::new(false),
        );
        let (valves, is_cut, mut accepting) = (
            (calls.clone(), answers.clone()),
            cut.clone(),
            JoinSet::new(),
        );
        let (version, spoken) = watch::channel(b'1');
        accepting.spawn(async move {
            let mut carriers = JoinSet::new();
            while let Ok((sender, _)) = listener.accept().await {
                if !*is_cut.borrow()
                    && let Ok(receiver) = TcpStream::connect(&**back).await
                {
                    let (sender, receiver, mut cut) = (
                        sender.into_split(),
                        receiver.into_split(),
                        is_cut.subscribe(),
                    );
                    let versions = (spoken.clone(), spoken.clone());
                    let (calls, answers, mut answered) =
                        (valves.0.clone(), valves.1.clone(), (receiver.0, sender.1));
                    carriers.spawn(async move {
                        let (mut source, mut sink) = (sender.0, receiver.1);
                        carry(&mut source, &mut sink, calls, versions.0).await;
                        sink.forget();
                    });
                    carriers.spawn(async move {
                        tokio::select! {
                            () = carry(&mut answered.0, &mut answered.1, answers, versions.1) => return,
                            _ = cut.wait_for(|is_cut| *is_cut) => drop(answered.1),
                        }
                        tokio::io::copy(&mut answered.0, &mut tokio::io::sink())
                            .await
                            .ok();
                    });
                }
            }
        });
        (
            Self {
                calls,
                answers,
                version,
                cut,
                sockets: accepting,
            },
            publisher,
        )
    }

    /// No new connection gets through either, until it is mended.
    pub fn cut(&self) {
        self.cut.send_replace(true);
    }

    pub fn mend(&self) {
        self.cut.send_replace(false);
    }
}

pub fn stall(valve: &Valve, is_stalled: bool) {
    valve.send_modify(|valve| valve.0 = is_stalled);
}

pub async fn holds_a_packet(valve: &Valve) {
    valve
        .subscribe()
        .wait_for(|(_, held)| *held > 0)
        .await
        .unwrap();
}

async fn carry(
    source: &mut OwnedReadHalf,
    sink: &mut OwnedWriteHalf,
    valve: Valve,
    version: watch::Receiver<u8>,
) {
    let mut packet = vec![0; 1 << 16];
    while let Ok(length @ 1..) = source.read(&mut packet).await {
        valve.send_modify(|(is_stalled, held)| *held += usize::from(*is_stalled));
        valve
            .subscribe()
            .wait_for(|(is_stalled, _)| !is_stalled)
            .await
            .unwrap();
        // In the first packet of a connection, the versions that the sender speaks are in the clear.
        if let Some(at) = packet[..length]
            .windows(11)
            .position(|text| text == b"ferryline/1")
        {
            packet[at + 10] = *version.borrow();
        }
        if sink.write_all(&packet[..length]).await.is_err() {
            return;
        }
    }
}
