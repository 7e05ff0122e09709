//! The device flow of RFC 8628, by which a person lets a command in from their browser.

use std::{collections::BTreeSet, time::Duration};

use dispatchd_domain::{Audit, Code, Result, Scope, Timestamp, Trail, abridge};
use dispatchd_identity::{new_token, random_secret, token_hash};
use dispatchd_store::{Device, DeviceWish, Token};
use rand::seq::IndexedRandom;

use crate::{Admin, Knock, OAuthError, Session, Tokens, clients::mcp_scopes};

pub const DEVICE_CLIENT: &str = "dispatchd";
const LIFE: Duration = Duration::from_mins(10);
const TOKEN_LIFE: Duration = Duration::from_hours(90 * 24);
/// With no vowels, so that it spells nothing.
const LETTERS: &[u8] = b"BCDFGHJKLMNPQRSTVWXZ";
const CODES_FOR_AN_ADDRESS: i64 = 100;
const CODES_FOR_ALL: i64 = 10_000;
const TRIES_FOR_A_PERSON: i64 = 30;

pub struct DeviceCodes {
    pub device: String,
    pub user: String,
    pub life: Duration,
}

impl Admin {
    /// With a resource, the token is for MCP there. With none it is a login, which may do all that its person may.
    pub async fn device_start(
        &self,
        root: &str,
        [name, scope, resource]: [&str; 3],
        knock: &Knock,
    ) -> Result<DeviceCodes, OAuthError> {
        let (scopes, resource) = match resource {
            "" if scope.is_empty() => ([Scope::Admin, Scope::Approve].into(), None),
            resource => (mcp_scopes(scope)?, Some(self.resource(root, resource)?)),
        };
        self.throttle(&format!("device {}", knock.source()), CODES_FOR_AN_ADDRESS).await?;
        self.throttle("device", CODES_FOR_ALL).await?;
        let letters = String::from_iter(
            LETTERS
                .choose_iter(&mut rand::rng())
                .into_iter()
                .flatten()
                .take(8)
                .map(|letter| char::from(*letter)),
        );
        let codes =
            DeviceCodes { device: random_secret(""), user: user_code(&letters), life: LIFE };
        let wish = DeviceWish {
            name: abridge(if name.is_empty() { "A command" } else { name }, 80),
            scopes: Scope::spell(&scopes),
            resource,
        };
        let device = Device {
            user_code: codes.user.clone(),
            wish,
            expires_at: Timestamp::now().plus(LIFE),
            verdict: None,
        };
        self.parts.store.device_create(&token_hash(&codes.device), &device).await?;
        Ok(codes)
    }

    pub async fn device_redeem(&self, code: &str) -> Result<Tokens, OAuthError> {
        let (hash, spent) = (token_hash(code), || {
            OAuthError::new("invalid_grant", "The code is unknown, used or expired.")
        });
        let Device { wish, expires_at, verdict, .. } =
            self.parts.store.device_by_hash(&hash).await?.ok_or_else(spent)?;
        let person = match verdict {
            _ if expires_at <= Timestamp::now() => {
                return Err(OAuthError::new("expired_token", "Nobody has allowed it in time."));
            }
            None => {
                return Err(OAuthError::new("authorization_pending", "Nobody has allowed it yet."));
            }
            Some((_, false)) => return Err(OAuthError::new("access_denied", "It was denied.")),
            Some((person, true)) => person,
        };
        let scopes: BTreeSet<Scope> =
            wish.scopes.split(' ').map(str::parse).collect::<Result<_>>()?;
        let (secret, token) = (
            new_token(),
            Token {
                resource: wish.resource,
                ..Token::new(&person, scopes, &wish.name, Some(TOKEN_LIFE))
            },
        );
        let audit = Audit::new(Trail::direct(&person), "token.create", &person.subject)
            .with("token", &token.id)
            .with("scopes", wish.scopes);
        let is_first =
            self.parts.store.device_redeem(&hash, (&token, &token_hash(&secret)), audit).await?;
        is_first
            .then_some(Tokens {
                access: secret,
                life: TOKEN_LIFE,
                refresh: None,
                scopes: token.scopes,
            })
            .ok_or_else(spent)
    }
}

impl Session {
    /// One that waits for a decision.
    pub async fn device_get(&self, typed: &str) -> Result<Device> {
        self.admin
            .throttle(
                &format!("device for {}", token_hash(&self.principal().subject)),
                TRIES_FOR_A_PERSON,
            )
            .await?;
        let device = self.store().device_by_user_code(&user_code(typed)).await?;
        device
            .filter(|device| device.verdict.is_none() && device.expires_at > Timestamp::now())
            .ok_or_else(unknown)
    }

    pub async fn device_decide(&self, typed: &str, is_allowed: bool) -> Result<()> {
        let audit =
            self.permit_in_person(if is_allowed { "device.allow" } else { "device.deny" }).await?;
        let Device { user_code, wish, .. } = self.device_get(typed).await?;
        self.store()
            .device_decide(
                &user_code,
                self.principal(),
                is_allowed,
                audit.with("client", wish.name),
            )
            .await?
            .then_some(())
            .ok_or_else(unknown)
    }
}

/// In its one spelling, however it was typed.
fn user_code(typed: &str) -> String {
    let letters = String::from_iter(typed.chars().filter(char::is_ascii_alphabetic).take(20))
        .to_ascii_uppercase();
    let (first, second) = letters.split_at(letters.len() / 2);
    format!("{first}-{second}")
}

fn unknown() -> dispatchd_domain::Error {
    Code::NotFound.because("No command waits with that code. A code works once, for 10 minutes.")
}
