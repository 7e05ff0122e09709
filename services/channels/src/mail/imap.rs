//! Reading an inbox. A mail is marked as seen only once it is stored, and its id keeps it from counting twice.

use std::{collections::BTreeSet, fmt::Debug, sync::Arc, time::Duration};

use async_imap::{Client, error::Error, types::Fetch};
use dispatchd_domain::{SecretValue, cause_chain};
use dispatchd_workspace::MailServer;
use futures::TryStreamExt;
use rustls_platform_verifier::ConfigVerifierExt;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    time::{sleep, timeout},
};
use tokio_rustls::{
    TlsConnector,
    rustls::{ClientConfig, pki_types::ServerName},
};

use super::Mail;
use crate::{
    bot::Ear,
    failure::{Kind, Result},
    platform::FILE_TIMEOUT,
};

/// How long it waits for the server's word of new mail before it looks anyway.
const LOOK_EVERY: Duration = Duration::from_secs(20);

pub(super) trait Wire: AsyncRead + AsyncWrite + Debug + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Debug + Send + Unpin> Wire for T {}

type Session = async_imap::Session<Box<dyn Wire>>;

pub(super) async fn open(server: &MailServer, password: &SecretValue) -> Result<Session> {
    step(async {
        let mut client = Client::new(connect(server).await?);
        client.read_response().await?.ok_or(Error::ConnectionLost)?;
        let mut session =
            client.login(&server.user, password.expose()).await.map_err(|(error, _)| error)?;
        let folder = percent_encoding::percent_decode_str(server.url.path().trim_matches('/'))
            .decode_utf8_lossy();
        session.select(if folder.is_empty() { "INBOX" } else { &folder }).await?;
        Ok(session)
    })
    .await
}

async fn connect(server: &MailServer) -> std::io::Result<Box<dyn Wire>> {
    let port = server.url.port().unwrap_or(if server.is_tls() { 993 } else { 143 });
    let plain = TcpStream::connect((server.host(), port)).await?;
    if !server.is_tls() {
        return Ok(Box::new(plain));
    }
    let config = ClientConfig::with_platform_verifier().map_err(std::io::Error::other)?;
    let name = ServerName::try_from(server.host().to_owned()).map_err(std::io::Error::other)?;
    Ok(Box::new(TlsConnector::from(Arc::new(config)).connect(name, plain).await?))
}

pub(super) async fn listen(mail: &Mail, mut session: Session, ear: &Ear) -> Result<()> {
    let can_idle = step(session.capabilities()).await?.has_str("IDLE");
    loop {
        let unseen = BTreeSet::from_iter(step(session.uid_search("UNSEEN")).await?);
        ear.is_well(&mail.mailbox.address);
        for uid in &unseen {
            take(mail, &mut session, &uid.to_string(), ear).await?;
        }
        // The server says once that more has come, and may have done so meanwhile.
        let has_news =
            std::iter::from_fn(|| session.unsolicited_responses.try_recv().ok()).count() > 0;
        match (has_news, can_idle) {
            (true, _) => {}
            (false, true) => session = step(idle(session)).await?,
            (false, false) => sleep(LOOK_EVERY).await,
        }
    }
}

async fn take(mail: &Mail, session: &mut Session, uid: &str, ear: &Ear) -> Result<()> {
    let sizes = step(fetch(session, uid, "RFC822.SIZE")).await?;
    let size = sizes.iter().find_map(|fetched| fetched.size).unwrap_or_default() as usize;
    let is_too_large = size > mail.max_bytes;
    let fetched =
        step(fetch(session, uid, if is_too_large { "BODY.PEEK[HEADER]" } else { "BODY.PEEK[]" }))
            .await?;
    // Someone may have deleted it since the search.
    let Some(raw) = fetched.iter().find_map(|fetched| fetched.body().or(fetched.header())) else {
        return Ok(());
    };
    if let Some(arrival) = mail.take(raw, if is_too_large { size } else { raw.len() }) {
        ear.hear(arrival).await?;
    }
    // The library's `uid_store` takes a refusal for success.
    step(session.run_command_and_check_ok(format!("UID STORE {uid} +FLAGS.SILENT (\\Seen)"))).await
}

async fn fetch(session: &mut Session, uid: &str, what: &str) -> Result<Vec<Fetch>, Error> {
    session.uid_fetch(uid, what).await?.try_collect().await
}

async fn idle(session: Session) -> Result<Session, Error> {
    let mut handle = session.idle();
    handle.init().await?;
    // The library's own limit starts over whenever the server says that it is still there.
    let (news, _interrupt) = handle.wait();
    if let Ok(news) = timeout(LOOK_EVERY, news).await {
        news?;
    }
    handle.done().await
}

async fn step<T>(work: impl Future<Output = Result<T, Error>>) -> Result<T> {
    match timeout(FILE_TIMEOUT, work).await {
        Ok(Ok(value)) => Ok(value),
        // As for a wrong password, which must not be tried so often that the account is locked.
        Ok(Err(error @ Error::No(_))) => Err(Kind::Permanent.because(format!("IMAP: {error}"))),
        Ok(Err(error)) => Err(Kind::Transient.because(format!("IMAP: {}", cause_chain(&error)))),
        Err(_) => Err(Kind::Transient.because("the IMAP server gave no answer")),
    }
}
