//! A link between one node and one server, which can fail as networks do.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinSet,
};
use tokio_util::task::AbortOnDropHandle;

/// As Postgres's simple protocol sends it.
const COMMIT: &[u8] = b"Q\0\0\0\x0bCOMMIT\0";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Link {
    Up,
    /// Nothing arrives, and nobody is told.
    Silent,
    /// Every connection is closed.
    Reset,
}

pub(crate) struct Proxy {
    pub(crate) port: u16,
    link: watch::Sender<Link>,
    loses_commit: Arc<AtomicBool>,
    _relay: AbortOnDropHandle<()>,
}

impl Proxy {
    /// `target` is the server's port on loopback, which changes when that is restarted.
    pub(crate) async fn to(target: watch::Receiver<u16>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (port, (link, links)) =
            (listener.local_addr().unwrap().port(), watch::channel(Link::Up));
        let loses_commit = Arc::<AtomicBool>::default();
        let armed = loses_commit.clone();
        let relay = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                let (client, _) = listener.accept().await.unwrap();
                connections.spawn(relay(client, *target.borrow(), links.clone(), armed.clone()));
                while connections.try_join_next().is_some() {}
            }
        });
        Self { port, link, loses_commit, _relay: AbortOnDropHandle::new(relay) }
    }

    pub(crate) fn set(&self, link: Link) {
        self.link.send_replace(link);
    }

    /// The next commit is made, and its connection is closed in place of the answer.
    pub(crate) fn lose_next_commit(&self) {
        self.loses_commit.store(true, Relaxed);
    }

    pub(crate) fn has_lost_it(&self) -> bool {
        !self.loses_commit.load(Relaxed)
    }
}

async fn relay(
    mut client: TcpStream,
    port: u16,
    mut link: watch::Receiver<Link>,
    loses_commit: Arc<AtomicBool>,
) -> Option<()> {
    let mut server = TcpStream::connect(("127.0.0.1", port)).await.ok()?;
    client.set_nodelay(true).and(server.set_nodelay(true)).ok()?;
    let (mut up, mut down) = (vec![0; 16 << 10], vec![0; 16 << 10]);
    while *link.wait_for(|link| *link != Link::Silent).await.ok()? == Link::Up {
        tokio::select! {
            biased;
            changed = link.changed() => changed.ok()?,
            read = client.read(&mut up) => {
                let sent = &up[..read.ok().filter(|length| *length > 0)?];
                server.write_all(sent).await.ok()?;
                if sent.ends_with(COMMIT) && loses_commit.swap(false, Relaxed) {
                    return server.read(&mut down).await.ok().map(drop);
                }
            }
            read = server.read(&mut down) => client.write_all(&down[..read.ok().filter(|length| *length > 0)?]).await.ok()?,
        }
    }
    None
}

/// An address for a server that is known before it starts, and stays when it is started again.
pub(crate) struct Front {
    pub(crate) url: String,
    target: watch::Sender<u16>,
    _proxy: Proxy,
}

impl Front {
    pub(crate) async fn new() -> Self {
        let (target, ports) = watch::channel(0);
        let proxy = Proxy::to(ports).await;
        Self { url: format!("http://127.0.0.1:{}", proxy.port), target, _proxy: proxy }
    }

    pub(crate) fn lead_to(&self, server: super::Server) -> super::Server {
        self.target.send_replace(server.url.rsplit(':').next().unwrap().parse().unwrap());
        server
    }

    /// Its server's port is about to be free, and so anyone's.
    pub(crate) fn lead_nowhere(&self) {
        self.target.send_replace(0);
    }
}
