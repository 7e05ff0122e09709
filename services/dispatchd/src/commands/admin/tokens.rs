use std::time::SystemTime;

use dispatchd_control::v1;
use dispatchd_domain::{Code, Result, Scope};

use super::{
    Api, EVERY, got,
    table::{Row, time},
};
use crate::{cli::admin::Tokens, output};

pub(super) async fn run(api: &Api<'_>, verb: Tokens) -> Result<()> {
    let (mut identity, organization) = (api.grpc.identity(), api.org());
    match verb {
        Tokens::List(filter) => {
            api.list(EVERY, async |page_size, page_token| {
                let subject = filter.user.clone().unwrap_or_default();
                let list = v1::ListTokensRequest {
                    organization: api.org(),
                    page_size,
                    page_token,
                    subject,
                };
                got(api.grpc.identity().list_tokens(list).await)
                    .map(|page| (page.tokens, page.next_page_token))
            })
            .await
        }
        Tokens::Create { user, scopes, expires, description } => {
            let ttl = expires.map(TryInto::try_into).transpose();
            let ttl = ttl.map_err(|_| Code::InvalidInput.because("--expires is too long."))?;
            let description = description.unwrap_or_default();
            let create =
                v1::CreateTokenRequest { organization, subject: user, scopes, description, ttl };
            let created = got(identity.create_token(create).await)?;
            warn_of_idle_scope(&created);
            api.tell(&created, &created.secret)
        }
        Tokens::Revoke { id } => {
            let token =
                got(identity.revoke_token(v1::RevokeTokenRequest { organization, id }).await)?;
            api.tell(
                &token,
                format_args!("The token {} of {} is revoked.", token.id, token.subject),
            )
        }
    }
}

fn warn_of_idle_scope(created: &v1::CreateTokenResponse) {
    if let (Some(token), Some(member)) = (&created.token, &created.member)
        && token.scopes.iter().any(|scope| scope == Scope::Admin.as_str())
        && member.role() == v1::Role::Member
    {
        output::progress(format_args!(
            "warning: the scope `admin` does nothing until you run `dispatchd users role {} admin`.",
            member.subject
        ));
    }
}

impl Row for v1::Token {
    const PLURAL: &str = "tokens";
    const HEAD: &[&str] = &["ID", "USER", "SCOPES", "STATE", "CREATED", "EXPIRES", "DESCRIPTION"];

    fn cells(&self) -> Vec<String> {
        let Self { id, subject, scopes, description, create_time, expire_time, revoke_time } =
            self.clone();
        let expiry = expire_time.and_then(|at| SystemTime::try_from(at).ok());
        let state = match (revoke_time, expiry) {
            (Some(_), _) => "revoked",
            (None, Some(expiry)) if expiry <= SystemTime::now() => "expired",
            (None, _) => "active",
        };
        vec![
            id,
            subject,
            scopes.join(","),
            state.to_owned(),
            time(create_time),
            time(expire_time),
            description,
        ]
    }
}
