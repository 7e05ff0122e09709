//! From the header of a mail to a message, or to the reason why it is not answered. The body is not looked at before that is settled.

use dispatchd_domain::{Address, Answering, MailThread, Principal, Timestamp, abridge};
use mailparse::{MailAddr, MailHeader, addrparse_header, dateparse, parse_headers};
use sha2::{Digest, Sha256};

use super::{Mail, authentication::vouches, body};
use crate::inbound::{Arrival, Incoming, What};

const MAX_HEADER_BYTES: usize = 256 << 10;
const MAX_SUBJECT_BYTES: usize = 300;
const MAX_ID_BYTES: usize = 500;

/// A long thread's first id and its last few place a reply in it.
const MAX_REFERENCES: usize = 20;

struct Head<'a>(Vec<MailHeader<'a>>);

impl Mail {
    /// `raw` is only its header if that is less than `size`.
    pub(super) fn arrival(&self, raw: &[u8], size: usize) -> Result<Arrival, String> {
        let parsed = parse_headers(raw.get(..MAX_HEADER_BYTES).unwrap_or(raw))
            .ok()
            .filter(|(_, end)| *end < MAX_HEADER_BYTES);
        let head = Head(parsed.ok_or("its header cannot be read")?.0);
        let sender = self.admit(&head)?;
        let subject = abridge(
            &head.named("Subject").next().map(MailHeader::get_value).unwrap_or_default(),
            MAX_SUBJECT_BYTES,
        );
        let (id, references) = (
            digest(head.ids("Message-ID").first().map_or(raw, String::as_bytes)),
            head.references(),
        );
        let thread =
            references.first().map_or_else(|| id.clone(), |first| digest(first.as_bytes()));
        let said = match size > raw.len() {
            true => body::unread(format!(
                "it is larger than {} bytes (limits.requestBytes)",
                self.max_bytes
            )),
            false => body::said(raw, &subject).unwrap_or_else(body::unread),
        };
        let answering = Answering {
            message: id.clone(),
            user: sender.clone(),
            team: None,
            mail: Some(Box::new(MailThread { subject, references })),
        };
        let incoming = Incoming {
            address: Address {
                channel: self.channel.clone(),
                chat: sender.clone(),
                thread: Some(thread),
                shared: false,
                answering: Some(answering),
            },
            is_from_bot: false,
            installation: None,
            whisper: None,
            what: What::Message(said),
            trace: None,
        };
        Arrival::new(vec![format!("{sender} {id}")], incoming)
            .ok_or_else(|| "its sender's address is too long".to_owned())
    }

    /// Gives its sender.
    fn admit(&self, head: &Head<'_>) -> Result<String, String> {
        let mailbox = &self.mailbox;
        let sender = match <[_; 1]>::try_from(head.addresses("From")) {
            Ok([sender]) if head.named("From").count() == 1 && Principal::is_email(&sender) => {
                sender
            }
            _ => return Err("it does not have exactly one sender".to_owned()),
        };
        if mailbox.is_own(&sender) || head.is_automatic(&sender) {
            return Err(format!("a program sent it, as {sender}"));
        }
        // A server adds its own at the top. Any below those came with the mail.
        let results =
            Vec::from_iter(head.values("Authentication-Results").take(mailbox.auth_headers));
        if !vouches(&results, &mailbox.auth_server, &sender) {
            let topmost = abridge(&results.join(" | "), 600);
            return Err(format!(
                "{} does not vouch for {sender}. The topmost Authentication-Results is {topmost:?}",
                mailbox.auth_server
            ));
        }
        // Whoever has a signed mail can send it on, to us or again, and it is still signed.
        if !["To", "Cc"]
            .into_iter()
            .flat_map(|name| head.addresses(name))
            .any(|to| mailbox.is_own(&to))
        {
            return Err(format!(
                "{sender} did not write it to {} or one of its aliases",
                mailbox.address
            ));
        }
        let sent = head
            .values("Date")
            .filter_map(|date| dateparse(&date).ok())
            .find(|seconds| *seconds > 0);
        if sent.is_some_and(|seconds| {
            Timestamp::now().since(Timestamp(seconds.saturating_mul(1000))) > self.max_age
        }) {
            return Err(format!("{sender} wrote it longer ago than limits.dedupFor"));
        }
        Ok(sender)
    }
}

impl Head<'_> {
    /// From the top down.
    fn named(&self, name: &str) -> impl Iterator<Item = &MailHeader<'_>> {
        self.0
            .iter()
            .filter(move |header| header.get_key_ref().trim_end().eq_ignore_ascii_case(name))
    }

    /// As they are written, since an encoded word could hide a bracket.
    fn values(&self, name: &str) -> impl Iterator<Item = String> {
        self.named(name)
            .map(|header| String::from_utf8_lossy(header.get_value_raw()).trim().to_owned())
    }

    /// In lower case.
    fn addresses(&self, name: &str) -> Vec<String> {
        let listed = self
            .named(name)
            .filter_map(|header| addrparse_header(header).ok())
            .flat_map(|list| list.into_inner());
        let each = listed.flat_map(|address| match address {
            MailAddr::Single(one) => vec![one],
            MailAddr::Group(group) => group.addrs,
        });
        each.map(|one| one.addr.trim().to_ascii_lowercase()).collect()
    }

    /// They go into the headers of our reply, so one that could break out of those is left out.
    fn ids(&self, name: &str) -> Vec<String> {
        let value = self.values(name).next().unwrap_or_default();
        let ids = value.split('<').skip(1).filter_map(|rest| Some(rest.split_once('>')?.0));
        ids.filter(|id| {
            (1..=MAX_ID_BYTES).contains(&id.len()) && id.bytes().all(|byte| byte.is_ascii_graphic())
        })
        .map(str::to_owned)
        .collect()
    }

    fn references(&self) -> Vec<String> {
        let mut ids = Some(self.ids("References"))
            .filter(|ids| !ids.is_empty())
            .unwrap_or_else(|| self.ids("In-Reply-To"));
        ids.extend(self.ids("Message-ID").into_iter().take(1));
        if ids.len() > MAX_REFERENCES {
            ids.drain(1..=ids.len() - MAX_REFERENCES);
        }
        ids
    }

    /// By RFC 3834, and by the headers that programs used before it.
    fn is_automatic(&self, sender: &str) -> bool {
        let has = |name, is: &dyn Fn(&str) -> bool| {
            self.values(name).any(|value| is(&value.to_lowercase()))
        };
        let name = sender.split('@').next().unwrap_or_default().replace(['-', '_', '.'], "");
        ["mailerdaemon", "postmaster", "noreply", "donotreply"].contains(&name.as_str())
            || has("Auto-Submitted", &|value| value.split([';', ' ', '(']).next() != Some("no"))
            || has("Precedence", &|value| ["bulk", "list", "junk", "auto_reply"].contains(&value))
            || has("Return-Path", &|value| value == "<>")
            || has("Content-Type", &|value| value.starts_with("multipart/report"))
            || ["List-Id", "X-Autoreply", "X-Autorespond"]
                .into_iter()
                .any(|name| has(name, &|_| true))
    }
}

fn digest(bytes: &[u8]) -> String {
    hex::encode(&Sha256::digest(bytes)[..12])
}
