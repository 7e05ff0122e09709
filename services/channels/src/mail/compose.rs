//! A mail of ours. It is plain text, to the sender alone, and says that a program wrote it.

use dispatchd_domain::{Address, File, abridge};
use lettre::{
    Message,
    message::{
        Attachment, MultiPart, SinglePart,
        header::{ContentType, HeaderName, HeaderValue},
    },
};

use crate::{
    failure::{Failure, Kind, Result},
    inbound::Press,
    platform::Button,
};

const SUBJECT_BYTES: usize = 70;

#[derive(Clone, Copy)]
pub(super) enum Body<'a> {
    Text(&'a str, &'a [Button]),
    File(&'a File),
}

/// Gives its id too. A second try has the same, by which most inboxes drop a copy.
pub(super) fn mail(
    from: &str,
    to: &Address,
    mark: &str,
    body: Body<'_>,
) -> Result<(Message, String)> {
    let id = format!("{}@{}", mark.replace(':', "."), from.rsplit('@').next().unwrap_or_default());
    let thread = to.answering.as_ref().and_then(|asked| asked.mail.as_deref());
    let subject = match (thread, body) {
        (Some(thread), _) if thread.subject.to_lowercase().starts_with("re:") => {
            thread.subject.clone()
        }
        (Some(thread), _) => format!("Re: {}", thread.subject),
        (None, Body::Text(text, _)) => {
            abridge(text.lines().next().unwrap_or_default(), SUBJECT_BYTES)
        }
        (None, Body::File(file)) => file.name.clone(),
    };
    let header = |name, value: &str| {
        HeaderValue::new(HeaderName::new_from_ascii_str(name), value.to_owned())
    };
    let mut mail = Message::builder()
        .from(from.parse().map_err(unfit)?)
        .to(to.chat.parse().map_err(unfit)?)
        .subject(subject)
        .message_id(Some(format!("<{id}>")))
        .raw_header(header(
            "Auto-Submitted",
            if thread.is_some() { "auto-replied" } else { "auto-generated" },
        ))
        .raw_header(header("X-Auto-Response-Suppress", "All"));
    let references = Vec::from_iter(
        thread.iter().flat_map(|thread| &thread.references).map(|id| format!("<{id}>")),
    );
    if let Some(last) = references.last() {
        mail = mail.in_reply_to(last.clone()).references(references.join(" "));
    }
    let mail = match body {
        Body::Text(text, buttons) => mail.singlepart(SinglePart::plain(
            buttons
                .iter()
                .filter_map(in_words)
                .fold(text.to_owned(), |text, line| text + "\n" + &line),
        )),
        Body::File(file) => {
            let media_type = ContentType::parse(
                mime_guess::from_path(&file.name).first_or_octet_stream().as_ref(),
            )
            .map_err(unfit)?;
            let attachment = Attachment::new(file.name.clone()).body(file.bytes()?, media_type);
            mail.multipart(
                MultiPart::mixed()
                    .singlepart(SinglePart::plain(format!("{} is attached.", file.name)))
                    .singlepart(attachment),
            )
        }
    };
    Ok((mail.map_err(unfit)?, id))
}

/// A reply can answer a question. It cannot approve, since the proof of who sent a mail is too weak for that.
fn in_words(button: &Button) -> Option<String> {
    Some(match Press::parse(&button.value)? {
        Press::Option(..) => format!("- {}", button.label),
        Press::Approve(id) => format!("\nTo approve: dispatchd approvals approve {id}"),
        Press::Deny(id) => format!("To deny: dispatchd approvals deny {id}"),
        Press::Stop => return None,
    })
}

fn unfit(error: impl std::fmt::Display) -> Failure {
    Kind::Permanent.because(format!("the mail cannot be written: {error}"))
}
