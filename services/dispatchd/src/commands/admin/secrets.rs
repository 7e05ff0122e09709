use dispatchd_control::v1;
use dispatchd_domain::{Result, SecretName, counted};

use super::{
    Api, EVERY, got,
    table::{Row, time},
};
use crate::{
    cli::admin::{Grant, Secret, Secrets},
    input,
    settings::Settings,
};

pub(super) async fn run(settings: &Settings, verb: Secrets) -> Result<()> {
    // Before the data folder is taken, since typing a value takes a while.
    let value = match &verb {
        Secrets::Set { secret, value: stray, .. } => {
            input::refuse_in_arguments("A secret's value", stray)?;
            let name: SecretName = secret.name.parse()?;
            input::secret(&format!("The value of {name}"))?.expose().to_owned()
        }
        _ => String::new(),
    };
    Api::with(settings, async |api| perform(api, verb, value).await).await
}

async fn perform(api: &Api<'_>, verb: Secrets, value: String) -> Result<()> {
    let (mut vault, organization) = (api.grpc.vault(), api.org());
    match verb {
        Secrets::List(_) => list(api).await,
        Secrets::Requests => requests(api).await,
        Secrets::Set { secret: Secret { name, user }, origins, .. } => {
            let set = v1::SetSecretRequest {
                organization,
                name,
                owner: user.unwrap_or_default(),
                value,
                origins,
            };
            let secret = got(vault.set_secret(set).await)?;
            api.tell(&secret, format_args!("{} is set. {}", named(&secret), reach(&secret)))
        }
        Secrets::Grant(Grant { secret: Secret { name, user }, app }) => {
            let grant =
                v1::GrantSecretRequest { organization, name, owner: user.unwrap_or_default(), app };
            let secret = got(vault.grant_secret(grant).await)?;
            api.tell(&secret, format_args!("{} is granted. {}", named(&secret), reach(&secret)))
        }
        Secrets::Revoke(Grant { secret: Secret { name, user }, app }) => {
            let revoke = v1::RevokeSecretRequest {
                organization,
                name,
                owner: user.unwrap_or_default(),
                app: app.clone(),
            };
            let secret = got(vault.revoke_secret(revoke).await)?;
            api.tell(
                &secret,
                format_args!("{} is revoked from {app}. {}", named(&secret), reach(&secret)),
            )
        }
        Secrets::Delete(Secret { name, user }) => {
            let delete = v1::DeleteSecretRequest {
                organization,
                name: name.clone(),
                owner: user.unwrap_or_default(),
            };
            got(vault.delete_secret(delete).await)?;
            api.done(format_args!("The stored secret {name} is deleted."))
        }
        Secrets::Deny { name, app } => {
            let sentence = format!("The request of {app} for {name} is closed.");
            got(vault
                .deny_grant_request(v1::DenyGrantRequestRequest { organization, name, app })
                .await)?;
            api.done(sentence)
        }
        Secrets::RotateKey => {
            let rotation = got(vault.rotate_key(v1::RotateKeyRequest {}).await)?;
            api.tell(&rotation, rotated(&rotation))
        }
    }
}

async fn list(api: &Api<'_>) -> Result<()> {
    api.list(EVERY, async |page_size, page_token| {
        let list = v1::ListSecretsRequest { organization: api.org(), page_size, page_token };
        got(api.grpc.vault().list_secrets(list).await)
            .map(|page| (page.secrets, page.next_page_token))
    })
    .await
}

async fn requests(api: &Api<'_>) -> Result<()> {
    api.list(EVERY, async |page_size, page_token| {
        let list = v1::ListGrantRequestsRequest { organization: api.org(), page_size, page_token };
        let page = got(api.grpc.vault().list_grant_requests(list).await)?;
        Ok((page.grant_requests, page.next_page_token))
    })
    .await
}

fn named(v1::Secret { name, owner, .. }: &v1::Secret) -> String {
    if owner.is_empty() { name.clone() } else { format!("{name} of {owner}") }
}

fn reach(secret: &v1::Secret) -> String {
    let apps = if secret.apps.is_empty() {
        "No app".to_owned()
    } else {
        format!("Only {}", secret.apps.join(", "))
    };
    match secret.origins.as_slice() {
        [] => format!("{apps} may use it, and it is bound to no origin."),
        origins => format!("{apps} may use it, and it goes only to {}.", origins.join(", ")),
    }
}

fn rotated(rotation: &v1::RotateKeyResponse) -> String {
    let next = match rotation.master_key_file.as_str() {
        "" if !rotation.master_key_changed => "That key is the same as before.".to_owned(),
        "" => "It needs no other, so DISPATCHD_MASTER_KEY_PREVIOUS can go.".to_owned(),
        file => format!("That key is new. Back up {file} now."),
    };
    format!(
        "The vault has moved {} to data key {}, under the master key {}. {next}",
        counted(rotation.secret_count.try_into().unwrap_or_default(), "secret"),
        rotation.key_version,
        rotation.master_key
    )
}

impl Row for v1::Secret {
    const PLURAL: &str = "secrets";
    const HEAD: &[&str] = &["NAME", "OWNER", "APPS", "ORIGINS", "SET"];

    fn cells(&self) -> Vec<String> {
        let owner = if self.owner.is_empty() { "workspace" } else { &self.owner };
        let origins =
            if self.origins.is_empty() { "any".to_owned() } else { self.origins.join(",") };
        let set = match (self.declared, self.hidden) {
            (true, _) => "in dispatchd.yaml".to_owned(),
            (false, true) => "stored, but hidden by dispatchd.yaml".to_owned(),
            (false, false) => time(self.update_time),
        };
        vec![self.name.clone(), owner.to_owned(), self.apps.join(","), origins, set]
    }
}

impl Row for v1::GrantRequest {
    const PLURAL: &str = "requests for secrets";
    const HEAD: &[&str] = &["SECRET", "APP", "FOR", "ASKED", "THE MODEL'S REASON"];

    fn cells(&self) -> Vec<String> {
        let Self { name, app, subject, reason, request_time, .. } = self.clone();
        vec![name, app, subject, time(request_time), reason]
    }
}
