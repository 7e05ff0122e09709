//! A pause as a message with buttons.

use dispatchd_domain::{
    Address, Approval, File, Need, Question, Resolution, SignInNeed, abridge, text_of,
};
use dispatchd_store::PauseRecord;

use super::Contents;
use crate::{
    inbound::Press,
    platform::{Button, Message, Tone},
    text::{escape, fenced},
};

/// An input that is longer comes as a file, so that its card is still one message.
const INPUT_BYTES: usize = 2500;
/// Slack takes 75 characters.
const LABEL_BYTES: usize = 60;

pub(super) struct Card<'a>(pub(super) &'a PauseRecord);

impl Card<'_> {
    pub(super) fn contents(&self, to: &Address) -> Contents {
        match &self.0.pause.need {
            Need::Approval(approval) => self.approval(approval, to),
            Need::Question(question) => self.question(question),
            Need::SignIn(need) => {
                Contents { markdown: Some(self.sign_in(need, to)), ..Contents::default() }
            }
            Need::Budget(shortfall) => {
                Contents { markdown: Some(escape(&shortfall.to_string())), ..Contents::default() }
            }
        }
    }

    /// The line that takes the place of its buttons.
    pub(super) fn ending(&self) -> String {
        let line = match self.0.ending() {
            Some(Resolution::Approved(verdict)) => {
                format!("Approved by {}. {}", verdict.by, verdict.note)
            }
            Some(Resolution::Denied(verdict)) => {
                format!("Denied by {}. {}", verdict.by, verdict.note)
            }
            Some(Resolution::Answered(parts)) => format!(
                "Answered by {}: {}",
                self.0.requester,
                text_of(parts.last().map_or(&[], std::slice::from_ref))
            ),
            Some(Resolution::Extended) => "The budget has room again.".to_owned(),
            Some(Resolution::SignedIn) => "Signed in.".to_owned(),
            Some(Resolution::Expired) => "Expired, with no decision.".to_owned(),
            Some(Resolution::Voided) | None => "Canceled with its task.".to_owned(),
        };
        abridge(&line, Message::FOOTER_BYTES - '…'.len_utf8())
    }

    fn approval(
        &self,
        approval @ Approval { action, by, deliver_to, .. }: &Approval,
        to: &Address,
    ) -> Contents {
        let PauseRecord { pause, requester, .. } = self.0;
        let input = approval.shown_input();
        let is_long = input.len() > INPUT_BYTES;
        let shown = match is_long {
            false => fenced("json", &input),
            true => format!(
                "The input is in the file input.json, and begins:\n\n{}",
                fenced("json", &input[..input.floor_char_boundary(INPUT_BYTES / 2)])
            ),
        };
        let deciders = by.as_ref().map_or_else(
            || requester.clone(),
            |by| Vec::from_iter(by.iter().map(String::as_str)).join(" or "),
        );
        let expiry = pause.expires_at.and_then(|end| jiff::Timestamp::from_millisecond(end.0).ok());
        let expiry = expiry
            .map(|end| end.strftime(", by %Y-%m-%d %H:%M UTC").to_string())
            .unwrap_or_default();
        let markdown = format!(
            "**Approval needed: {}**\n\nAsked for by {}, with this input:\n\n{shown}\n\nTo be decided by {}{expiry}.",
            escape(&format!("{}/{action}", pause.app)),
            escape(requester),
            escape(&abridge(&deciders, 400)),
        );
        // The requester's own thread has them only if it is where those who decide are asked.
        let has_buttons =
            to.answering.is_none() || (deliver_to.is_none() && (to.shared || by.is_none()));
        let buttons = [
            ("Approve", Press::Approve(pause.id.clone()), Tone::Yes),
            ("Deny", Press::Deny(pause.id.clone()), Tone::No),
        ];
        let buttons = buttons.map(|(label, press, tone)| Button {
            label: label.to_owned(),
            value: press.to_string(),
            tone,
        });
        Contents {
            file: is_long.then(|| File::new("input.json", input.as_bytes())),
            markdown: Some(markdown),
            buttons: if has_buttons { buttons.into() } else { Vec::new() },
        }
    }

    /// Only its own person is shown the link.
    fn sign_in(&self, SignInNeed { connection, url, .. }: &SignInNeed, to: &Address) -> String {
        let [agent, connection, requester] =
            [&self.0.pause.agent, connection, &self.0.requester].map(|text| escape(text));
        match to.shared {
            true => format!(
                "Waiting for {requester} to sign in to {connection}. The link is sent to them directly, and is in the console under Connections."
            ),
            false => format!(
                "To go on, {agent} needs you to [sign in to {connection}](<{url}>). The link works only for {requester}."
            ),
        }
    }

    fn question(&self, Question { text, options, .. }: &Question) -> Contents {
        let is_listed =
            options.iter().any(|option| option.trim().is_empty() || option.len() > LABEL_BYTES);
        let (mut markdown, mut buttons) = (format!("{text}\n"), Vec::new());
        for (place, option) in options.iter().enumerate() {
            let number = if is_listed { format!("{}. ", place + 1) } else { String::new() };
            if is_listed {
                markdown += &format!("\n{number}{}", escape(&abridge(option, usize::MAX)));
            }
            let value = Press::Option(self.0.pause.id.clone(), place).to_string();
            buttons.push(Button {
                label: number + &abridge(option, LABEL_BYTES),
                value,
                tone: Tone::Plain,
            });
        }
        Contents { file: None, markdown: Some(markdown), buttons }
    }
}
