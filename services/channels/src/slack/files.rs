//! Files, from Slack and to it.

use dispatchd_domain::{Address, File};
use dispatchd_net::{HeaderMap, HeaderValue, Method, Request, Url, header};
use dispatchd_store::Posted;
use serde_json::{Value, json};

use super::Slack;
use crate::{
    failure::{Kind, Result},
    inbound::Attachment,
    json::text,
    platform::{FILE_TIMEOUT, MAX_REPLY_BYTES, fetch},
};

pub(super) fn attachment(file: &Value) -> Attachment {
    let is_stub = file["file_access"] == "check_file_info";
    let source =
        ["url_private_download", "url_private", "id"].into_iter().find_map(|key| text(&file[key]));
    Attachment {
        name: text(&file["name"]).unwrap_or_else(|| "a file".to_owned()),
        media_type: text(&file["mimetype"])
            .unwrap_or_else(|| "of a type that Slack does not say".to_owned()),
        size: file["size"].as_u64(),
        source: source.unwrap_or_default(),
        is_stub,
    }
}

impl Slack {
    /// In a channel that is shared with another organization, an event gives only a file's id.
    pub(super) async fn file_info(&self, stub: &Attachment) -> Result<Attachment> {
        Ok(attachment(&self.api.call("files.info", json!({ "file": stub.source })).await?["file"]))
    }

    pub(super) async fn fetch_file(&self, file: &Attachment, max_bytes: usize) -> Result<Vec<u8>> {
        // A file that is only linked from elsewhere names that host, which must not be given the token.
        let url = self
            .api
            .own_url("files", &file.source)
            .ok_or_else(|| Kind::Permanent.because("it is not stored at Slack"))?;
        let headers = HeaderMap::from_iter([(header::AUTHORIZATION, self.api.bot_token.clone())]);
        let sent = self.api.http.send(Request { method: Method::GET, url, headers, body: None });
        let fetched = fetch(sent, (FILE_TIMEOUT, max_bytes), "content-type").await?;
        let is_page = fetched.header.is_some_and(|kind| kind.starts_with("text/html"))
            && file.media_type != "text/html";
        match fetched.status {
            200 if !is_page => Ok(fetched.body),
            status @ (429 | 500..) => {
                Err(Kind::Transient.because(format!("Slack answered HTTP {status}")))
            }
            404 => Err(Kind::Permanent.because("it has been deleted")),
            _ => Err(Kind::Permanent.because(
                "Slack asked me to sign in, so the app most likely lacks the scope files:read",
            )),
        }
    }

    /// Nothing shows until the last of its three steps, so only that one can leave a doubt.
    pub(super) async fn send_file(&self, to: &Address, file: &File) -> Result<Posted> {
        let id = self.stage(file).await.map_err(|failure| match failure.kind {
            Kind::Unknown => Kind::Transient.because(failure.cause),
            _ => failure,
        })?;
        let arguments = json!({ "files": [{ "id": id, "title": file.name }], "channel_id": to.chat, "thread_ts": to.thread });
        self.api.call("files.completeUploadExternal", arguments).await?;
        Ok(Posted { chat: to.chat.clone(), message: id })
    }

    async fn stage(&self, file: &File) -> Result<String> {
        let bytes = file.bytes()?;
        let place = self
            .api
            .call(
                "files.getUploadURLExternal",
                json!({ "filename": file.name, "length": bytes.len() }),
            )
            .await?;
        let url = place["upload_url"].as_str().and_then(|url| Url::parse(url).ok());
        let (url, id) = url
            .zip(text(&place["file_id"]))
            .ok_or_else(|| Kind::Transient.because("Slack gave no place for the file"))?;
        let headers = HeaderMap::from_iter([(
            header::CONTENT_TYPE,
            HeaderValue::from_static("application/octet-stream"),
        )]);
        let sent = self.api.http.send(Request {
            method: Method::POST,
            url,
            headers,
            body: Some(bytes.into()),
        });
        match fetch(sent, (FILE_TIMEOUT, MAX_REPLY_BYTES), "").await?.status {
            200 => Ok(id),
            status @ 400..500 if status != 429 => {
                Err(Kind::Permanent.because(format!("Slack refused the file with HTTP {status}")))
            }
            status => {
                Err(Kind::Transient.because(format!("Slack answered the file with HTTP {status}")))
            }
        }
    }
}
