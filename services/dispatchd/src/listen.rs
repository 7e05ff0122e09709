//! Opening ports.

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
};

use dispatchd_domain::{Code, Error, Result};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::{TcpListener, TcpSocket};

pub(crate) const USUAL_ADDRESS: &str = "127.0.0.1:8080";

const MAX_FILES: u64 = 10_240;

/// Each turn and each caller holds a socket, and the usual soft limit of 1,024 files would end them long before `limits` does.
pub(crate) fn allow_many_sockets() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    // macOS has no hard limit, and refuses to have no soft one.
    let current = maximum.or(Some(MAX_FILES));
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current, maximum }) {
        tracing::warn!(%error, "the limit on open files was not raised");
    }
}

/// `flag` is the one that chooses another address.
pub(crate) fn bind(address: SocketAddr, flag: &str) -> Result<TcpListener> {
    listen(address).map_err(|error| {
        Code::Misconfigured
            .because(format!("Cannot listen on {address}: {error}. Choose another with {flag}."))
    })
}

/// Any free port on loopback.
pub(crate) fn bind_any() -> Result<TcpListener> {
    listen((Ipv4Addr::LOCALHOST, 0).into()).map_err(cannot_serve)
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    // The standard library's backlog of 128 would drop a burst of new connections.
    const BACKLOG: u32 = 4096;
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

pub(crate) fn local_url(scheme: &str, listener: &TcpListener) -> Result<String> {
    let mut address = listener.local_addr().map_err(cannot_serve)?;
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() {
            Ipv4Addr::LOCALHOST.into()
        } else {
            Ipv6Addr::LOCALHOST.into()
        });
    }
    Ok(format!("{scheme}://{address}"))
}

pub(crate) fn cannot_serve(error: io::Error) -> Error {
    Code::Internal.because(format!("A port cannot be served: {error}"))
}
