//! Mail: in by IMAP or by a webhook, and out by SMTP.

mod authentication;
mod body;
mod compose;
mod imap;
mod quotes;
mod read;
mod smtp;

use std::time::Duration;

use async_trait::async_trait;
use base64::{Engine, engine::general_purpose::STANDARD};
use dispatchd_domain::{Address, Code, File, SecretValue};
use dispatchd_store::Posted;
use dispatchd_workspace::{CredentialKey, Mailbox};

use self::compose::Body;
use crate::{
    Finding,
    bot::{Ear, Makings},
    failure::{Kind, Result},
    inbound::{Arrival, Attachment},
    platform::{Hook, Hooked, Me, Message, Platform},
    signature::Verifier,
};

pub(crate) struct Mail {
    channel: String,
    mailbox: Mailbox,
    me: Me,
    smtp_password: Option<SecretValue>,
    imap_password: Option<SecretValue>,
    verifier: Option<Verifier>,
    max_bytes: usize,
    /// A copy of an older mail would not be known for one.
    max_age: Duration,
}

impl Mail {
    pub(crate) fn new(mailbox: &Mailbox, makings: &Makings) -> dispatchd_domain::Result<Self> {
        let verifier = mailbox
            .signing
            .as_ref()
            .map(|signing| Verifier::new(signing, makings.required(CredentialKey::VerifySecret)?));
        let address = &mailbox.address;
        Ok(Self {
            channel: makings.channel.name.clone(),
            mailbox: mailbox.clone(),
            me: Me {
                ids: vec![address.clone()],
                handle: address.clone(),
                name: address.clone(),
                command_prefix: "/".to_owned(),
                teams: Vec::new(),
            },
            smtp_password: makings.secret(CredentialKey::SmtpPassword).cloned(),
            imap_password: makings.secret(CredentialKey::ImapPassword).cloned(),
            verifier: verifier.transpose()?,
            max_bytes: makings.limits.request_bytes,
            max_age: makings.limits.dedup_for.max(Duration::from_hours(24)),
        })
    }

    /// A mail that is not taken gets no reply, which would go to a program or to someone whose name was forged.
    fn take(&self, raw: &[u8], size: usize) -> Option<Arrival> {
        let read = self.arrival(raw, size);
        read.inspect_err(|cause| {
            tracing::warn!(channel = self.channel, cause, "a mail is not answered")
        })
        .ok()
    }

    async fn post(&self, to: &Address, mark: &str, body: Body<'_>) -> Result<Posted> {
        let (mail, id) = compose::mail(&self.mailbox.address, to, mark, body)?;
        smtp::send(&self.mailbox, self.smtp_password.as_ref(), &mail).await?;
        Ok(Posted { chat: to.chat.clone(), message: id })
    }
}

#[async_trait]
impl Platform for Mail {
    fn hook(&self, hook: Hook<'_>) -> dispatchd_domain::Result<Hooked> {
        let no_webhook = || {
            Code::NotFound.because(format!(
                "The channel {} reads its mail by IMAP, and takes no webhooks.",
                self.channel
            ))
        };
        self.verifier.as_ref().ok_or_else(no_webhook)?.verify(hook)?;
        Ok(Hooked { arrival: self.take(hook.body, hook.body.len()), ..Hooked::default() })
    }

    async fn listen(&self, ear: &Ear) -> Result<()> {
        if let Some((server, password)) =
            self.mailbox.imap.as_ref().zip(self.imap_password.as_ref())
        {
            return imap::listen(self, imap::open(server, password).await?, ear).await;
        }
        ear.is_well(&self.mailbox.address);
        std::future::pending().await
    }

    async fn me(&self) -> Result<&Me> {
        Ok(&self.me)
    }

    async fn download(&self, file: &Attachment, _max_bytes: usize) -> Result<Vec<u8>> {
        STANDARD
            .decode(&file.source)
            .map_err(|error| Kind::Permanent.because(format!("it is damaged: {error}")))
    }

    async fn direct_chat(&self, _user: Option<&str>, email: &str) -> Result<Option<String>> {
        Ok(Some(email.to_owned()))
    }

    async fn send(&self, to: &Address, message: Message<'_>) -> Result<Posted> {
        self.post(to, message.mark, Body::Text(&message.piece.text, message.buttons)).await
    }

    async fn upload(&self, to: &Address, file: &File, mark: &str) -> Result<Posted> {
        self.post(to, mark, Body::File(file)).await
    }

    async fn diagnose(&self, _take_over: bool) -> Vec<Finding> {
        let sends = smtp::try_out(&self.mailbox, self.smtp_password.as_ref()).await;
        let mut findings = vec![Finding::of(
            "smtp",
            sends.map(|()| format!("{} takes our mail", self.mailbox.smtp.host())),
        )];
        if let Some((server, password)) =
            self.mailbox.imap.as_ref().zip(self.imap_password.as_ref())
        {
            let opened = imap::open(server, password).await;
            findings.push(Finding::of(
                "imap",
                opened.map(|_| format!("the inbox of {} is open", server.user)),
            ));
        }
        findings
    }
}
