//! Loopback ports that parallel tests cannot take from each other.

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::Result;
use tokio::net::TcpSocket;

/// A port held by a socket that is bound but never listens. Linux gives it to no one who asks for
/// any free port, yet lets a server that names it (with `SO_REUSEADDR`) listen there. So it is safe
/// before its server starts and while that is dead, and meanwhile refuses connections.
#[derive(Debug)]
pub struct Port {
    address: SocketAddr,
    _holder: TcpSocket,
}

impl Port {
    pub fn reserve() -> Result<Self> {
        let holder = TcpSocket::new_v4()?;
        holder.set_reuseaddr(true)?;
        holder.bind((Ipv4Addr::LOCALHOST, 0).into())?;
        Ok(Self { address: holder.local_addr()?, _holder: holder })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn number(&self) -> u16 {
        self.address.port()
    }
}
