//! The network between the coordinators. It carries the bytes of their real TLS connections.

use std::collections::BTreeMap;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use ferryline_actors::{Listener, Network, Socket};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, stream};
use parking_lot::Mutex;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, ReadHalf, WriteHalf, duplex, split};
use tokio::sync::mpsc;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::faults::{Glitch, Trouble};
use crate::world::World;

const BUFFER_BYTES: usize = 64 << 10;
/// The resolution of the timers. Without it, messages could go to and fro in no virtual time.
const HOP: Duration = Duration::from_millis(1);
/// How many round trips to the store a slow packet may take.
const SLOWDOWN: u32 = 20;

/// Who listens at each port. A coordinator's successor has its port, and another key.
pub type Ports = Mutex<BTreeMap<u16, (Node, mpsc::UnboundedSender<Box<dyn Socket>>)>>;

/// One process on the network.
#[derive(Clone)]
pub struct Node {
    pub coordinator: usize,
    pub crashed: CancellationToken,
}

pub struct Interface {
    pub world: Arc<World>,
    pub ports: Arc<Ports>,
    pub node: Node,
    pub random: Mutex<SmallRng>,
}

impl Network for Interface {
    fn listen(&self, _: String) -> BoxFuture<'static, io::Result<(Listener, SocketAddr)>> {
        let (port, (sender, mut accepted)) =
            (self.node.coordinator as u16 + 1, mpsc::unbounded_channel());
        self.ports.lock().insert(port, (self.node.clone(), sender));
        let listener = stream::poll_fn(move |cx| accepted.poll_recv(cx))
            .map(Ok)
            .boxed();
        std::future::ready(Ok((listener, (Ipv4Addr::UNSPECIFIED, port).into()))).boxed()
    }

    fn connect(&self, address: String) -> BoxFuture<'static, io::Result<Box<dyn Socket>>> {
        std::future::ready(
            self.open(&address)
                .ok_or(io::ErrorKind::ConnectionRefused.into()),
        )
        .boxed()
    }
}

impl Interface {
    fn open(&self, address: &str) -> Option<Box<dyn Socket>> {
        let port = address.parse::<SocketAddr>().ok()?.port();
        let (other, listener) = self.ports.lock().get(&port).cloned()?;
        let ((ours, near), (theirs, far)) = (duplex(BUFFER_BYTES), duplex(BUFFER_BYTES));
        listener.send(Box::new(theirs)).ok()?;
        let (near, far) = (split(near), split(far));
        for (ends, source, sink) in [
            ([&self.node, &other], near.0, far.1),
            ([&other, &self.node], far.0, near.1),
        ] {
            let random = SmallRng::from_rng(&mut *self.random.lock());
            tokio::spawn(
                Wire {
                    world: self.world.clone(),
                    ends: ends.map(Node::clone),
                    random,
                }
                .carry(source, sink),
            );
        }
        Some(Box::new(ours))
    }
}

/// One direction of a connection.
struct Wire {
    world: Arc<World>,
    /// The sender and the receiver.
    ends: [Node; 2],
    random: SmallRng,
}

impl Wire {
    async fn carry(
        mut self,
        mut source: ReadHalf<DuplexStream>,
        mut sink: WriteHalf<DuplexStream>,
    ) {
        let mut packet = vec![0; BUFFER_BYTES];
        while let Ok(length @ 1..) = source.read(&mut packet).await
            && !self.ends[0].crashed.is_cancelled()
        {
            let Some(copies) = self.travel().await else {
                break;
            };
            if self.ends[1].crashed.is_cancelled()
                || sink
                    .write_all(&packet[..length].repeat(copies))
                    .await
                    .is_err()
            {
                break;
            }
        }
        // A host that has gone may send no reset, and then only the silence tells.
        if self.ends[0].crashed.is_cancelled() && self.random.random() {
            sleep(2 * self.world.settings.peers.timeout).await;
        }
        sink.shutdown().await.ok();
    }

    /// How many copies of a packet arrive, or `None` if the connection is reset.
    async fn travel(&mut self) -> Option<usize> {
        let (world, [from, to]) = (&self.world, self.ends.each_ref().map(|end| end.coordinator));
        if world.options.virtual_time {
            sleep(HOP).await;
        }
        let holds = |trouble| {
            matches!(trouble, Trouble::Pause(victim) if victim == from || victim == to)
                || trouble == Trouble::Partition(from, to)
        };
        while let Some(now) = world.load_time()
            && let Some(episode) = world.plan.at(now).find(|episode| holds(episode.trouble))
        {
            world.coverage.reach("episode", episode.trouble);
            sleep(episode.during.end - now).await;
        }
        match world
            .load_time()
            .and_then(|_| world.plan.glitch(&mut self.random))
            .inspect(|glitch| world.coverage.reach("packet", glitch))
        {
            None => {}
            Some(Glitch::Delayed) => {
                sleep((world.options.round_trip() * SLOWDOWN).mul_f64(self.random.random())).await
            }
            Some(Glitch::Dropped) => return Some(0),
            Some(Glitch::Doubled) => return Some(2),
            Some(Glitch::Reset) => return None,
        }
        Some(1)
    }
}
