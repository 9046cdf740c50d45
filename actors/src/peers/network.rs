//! The sockets under the connections between processes. A simulation has its own.

use std::io;
use std::net::{IpAddr, SocketAddr};

use futures::future::BoxFuture;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};

/// One end of a connection.
pub trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

/// The connections that come in.
pub type Listener = BoxStream<'static, io::Result<Box<dyn Socket>>>;

/// Makes connections.
pub trait Network: Send + Sync + 'static {
    /// Also gives the address at which others are likely to reach the listener.
    fn listen(&self, address: String) -> BoxFuture<'static, io::Result<(Listener, SocketAddr)>>;

    /// Connects to a host and a port.
    fn connect(&self, address: String) -> BoxFuture<'static, io::Result<Box<dyn Socket>>>;
}

pub struct Tcp;

impl Network for Tcp {
    fn listen(&self, address: String) -> BoxFuture<'static, io::Result<(Listener, SocketAddr)>> {
        async move {
            let listener = TcpListener::bind(address).await?;
            let mut bound = listener.local_addr()?;
            if bound.ip().is_unspecified() {
                bound.set_ip(own_address(bound.is_ipv6()));
            }
            let accepted = stream::poll_fn(move |cx| listener.poll_accept(cx).map(Some));
            Ok((
                accepted.map(|accepted| undelayed(accepted?.0)).boxed(),
                bound,
            ))
        }
        .boxed()
    }

    fn connect(&self, address: String) -> BoxFuture<'static, io::Result<Box<dyn Socket>>> {
        async move { undelayed(TcpStream::connect(address).await?) }.boxed()
    }
}

fn undelayed(socket: TcpStream) -> io::Result<Box<dyn Socket>> {
    socket.set_nodelay(true)?;
    Ok(Box::new(socket))
}

/// An address of the interface that has sent the most, which in a container is its only one.
fn own_address(is_ipv6: bool) -> IpAddr {
    let interfaces = sysinfo::Networks::new_with_refreshed_list();
    let addresses = interfaces
        .iter()
        .flat_map(|all| all.values())
        .flat_map(|interface| {
            (interface.ip_networks().iter())
                .map(|network| (interface.total_transmitted(), network.addr))
        });
    best_address(addresses, is_ipv6)
}

/// A listener on all IPv6 addresses takes IPv4 too.
fn best_address(addresses: impl Iterator<Item = (u64, IpAddr)>, is_ipv6: bool) -> IpAddr {
    let is_usable = |address: &IpAddr| match address {
        IpAddr::V4(address) => !address.is_link_local(),
        IpAddr::V6(address) => is_ipv6 && !address.is_unicast_link_local(),
    };
    let usable = addresses.filter(|(_, address)| is_usable(address));
    let best =
        usable.max_by_key(|(sent, address)| (!address.is_loopback(), *sent, address.is_ipv6()));
    best.map_or(std::net::Ipv4Addr::LOCALHOST.into(), |(_, address)| address)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listener_on_all_addresses_is_named_by_the_busiest_that_others_can_reach() {
        let best = |addresses: &[(u64, &str)], is_ipv6| {
            let parsed = addresses
                .iter()
                .map(|(sent, address)| (*sent, address.parse().unwrap()));
            best_address(parsed, is_ipv6).to_string()
        };
        let all = [
            (900, "127.0.0.1"),
            (1, "172.17.0.1"),
            (50, "10.0.0.7"),
            (50, "fe80::1"),
            (50, "fd00::7"),
            (70, "169.254.1.1"),
        ];
        assert_eq!(best(&all, false), "10.0.0.7");
        assert_eq!(best(&all, true), "fd00::7");
        assert_eq!(best(&all[..1], false), "127.0.0.1");
    }
}
