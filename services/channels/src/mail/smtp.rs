//! Handing a mail to the server, with one connection for each.

use dispatchd_domain::{SecretValue, cause_chain};
use dispatchd_workspace::Mailbox;
use lettre::{
    Message,
    transport::smtp::{
        self,
        authentication::{Credentials, DEFAULT_MECHANISMS},
        client::{AsyncSmtpConnection, TlsParameters},
        extension::ClientId,
    },
};
use tokio::time::timeout;

use crate::{
    failure::{Failure, Kind, Result},
    platform::{CALL_TIMEOUT, FILE_TIMEOUT},
};

pub(super) async fn send(
    mailbox: &Mailbox,
    password: Option<&SecretValue>,
    mail: &Message,
) -> Result<()> {
    let mut connection = open(mailbox, password).await?;
    let sent = timeout(FILE_TIMEOUT, connection.send(mail.envelope(), &mail.formatted())).await;
    sent.map_err(|_| Kind::Unknown.because("the SMTP server gave no answer"))?
        .map_err(|error| failure(&error, Kind::Unknown))?;
    close(connection).await;
    Ok(())
}

pub(super) async fn try_out(mailbox: &Mailbox, password: Option<&SecretValue>) -> Result<()> {
    close(open(mailbox, password).await?).await;
    Ok(())
}

/// Only a server on this machine may do without TLS.
async fn open(
    Mailbox { smtp: server, address, .. }: &Mailbox,
    password: Option<&SecretValue>,
) -> Result<AsyncSmtpConnection> {
    let opening = async {
        let name = ClientId::Domain(address.rsplit('@').next().unwrap_or_default().to_owned());
        let tls = || TlsParameters::new(server.host().to_owned());
        let port = server.url.port().unwrap_or(if server.is_tls() {
            smtp::SUBMISSIONS_PORT
        } else {
            smtp::SUBMISSION_PORT
        });
        let at_once = server.is_tls().then(tls).transpose()?;
        let mut connection =
            AsyncSmtpConnection::connect_tokio1((server.host(), port), None, &name, at_once, None)
                .await?;
        if !server.is_tls()
            && (!server.is_on_this_machine() || server.url.query() == Some("tls=required"))
        {
            connection.starttls(tls()?, &name).await?;
        }
        if let Some(password) = password {
            connection
                .auth(
                    DEFAULT_MECHANISMS,
                    &Credentials::new(server.user.clone(), password.expose().to_owned()),
                )
                .await?;
        }
        Ok(connection)
    };
    let opened = timeout(CALL_TIMEOUT, opening)
        .await
        .map_err(|_| Kind::Transient.because(format!("{} gave no answer", server.host())))?;
    // Even a refused login is tried again, since the password may be about to be put right.
    opened.map_err(|error| Kind::Transient.because(failure(&error, Kind::Transient).cause))
}

async fn close(mut connection: AsyncSmtpConnection) {
    if !matches!(timeout(CALL_TIMEOUT, connection.quit()).await, Ok(Ok(_))) {
        tracing::debug!("the SMTP server did not say goodbye");
    }
}

/// `unanswered` is for one that is not the server's own word.
fn failure(error: &smtp::Error, unanswered: Kind) -> Failure {
    let kind = match error {
        _ if error.is_permanent() || error.is_client() => Kind::Permanent,
        _ if error.is_transient() => Kind::Transient,
        _ => unanswered,
    };
    kind.because(format!("SMTP: {}", cause_chain(error)))
}
