//! Asking an OAuth server for a token.

use base64::{Engine, engine::general_purpose::STANDARD};
use form_urlencoded::{Serializer, byte_serialize};
use serde_json::Value;

use crate::{Method, Request, Url, sensitive_header};

pub struct OAuthClient<'a> {
    pub id: &'a str,
    /// `None` for a public client.
    pub secret: Option<&'a str>,
    /// Otherwise it shows its secret by Basic authentication, which RFC 6749 has every server take.
    pub is_in_form: bool,
}

impl OAuthClient<'_> {
    /// Whether a server with this metadata takes a secret only in the form.
    pub fn must_use_form(metadata: &Value) -> bool {
        let methods = &metadata["token_endpoint_auth_methods_supported"];
        lists(methods, "client_secret_post") && !lists(methods, "client_secret_basic")
    }

    /// Fields with no value are left out.
    pub fn request(&self, url: Url, fields: &[(&str, &str)]) -> Request {
        let mut headers = vec![
            ("content-type", "application/x-www-form-urlencoded".to_owned()),
            ("accept", "application/json".to_owned()),
        ];
        let mut fields = fields.to_vec();
        match self.secret {
            Some(secret) if !self.is_in_form => {
                let [id, secret] = [self.id, secret]
                    .map(|text| String::from_iter(byte_serialize(text.as_bytes())));
                headers.push((
                    "authorization",
                    format!("Basic {}", STANDARD.encode(format!("{id}:{secret}"))),
                ));
            }
            secret => fields
                .extend([("client_id", self.id), ("client_secret", secret.unwrap_or_default())]),
        }
        let body = Serializer::new(String::new())
            .extend_pairs(fields.iter().filter(|(_, value)| !value.is_empty()))
            .finish();
        let headers =
            headers.iter().filter_map(|(name, value)| sensitive_header(name, value)).collect();
        Request { method: Method::POST, url, headers, body: Some(body.into()) }
    }
}

/// Whether a list in a server's metadata has this item.
pub fn lists(list: &Value, item: &str) -> bool {
    list.as_array().is_some_and(|list| list.iter().any(|listed| listed == item))
}
