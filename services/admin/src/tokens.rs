use std::{collections::BTreeSet, time::Duration};

use dispatchd_domain::{
    Code, Page, Paging, Principal, Result, SERVICE_PREFIX, Scope, abridge, check_label,
};
use dispatchd_identity::{Member, new_token, subject, token_hash};
use dispatchd_store::Token;

use crate::{Session, session::Need};

const LONGEST_LIFE: Duration = Duration::from_hours(100 * 365 * 24);

pub struct TokenOrder<'a> {
    pub subject: &'a str,
    pub scopes: &'a [String],
    pub description: &'a str,
    pub lifetime: Option<Duration>,
}

pub struct IssuedToken {
    pub token: Token,
    /// The bearer token, which is not stored.
    pub secret: String,
    pub member: Member,
}

impl Session {
    pub async fn token_create(&self, order: TokenOrder<'_>) -> Result<IssuedToken> {
        self.permit(
            self.unless_in_person(order.subject, Need::Admin),
            "token.create",
            order.subject,
        )
        .await?;
        let subject = subject(order.subject)?;
        if !Principal::is_email(&subject) && !subject.starts_with(SERVICE_PREFIX) {
            return Err(Code::InvalidInput.because("A token is for an email or for service:NAME."));
        }
        let scopes: BTreeSet<_> =
            order.scopes.iter().map(|scope| scope.parse()).collect::<Result<_>>()?;
        // Unlike the others, it takes no role.
        if scopes.contains(&Scope::Publish) {
            self.permit(Need::Admin, "token.create", &subject).await?;
        }
        if scopes.iter().any(Scope::is_of_mcp) && !scopes.iter().all(Scope::is_of_mcp) {
            return Err(Code::InvalidInput.because(
                "A token with a scope of MCP works only there, and so takes no other scope.",
            ));
        }
        if !order.description.is_empty() {
            check_label("a token's description", order.description)?;
        }
        if order.lifetime.is_some_and(|lifetime| lifetime.is_zero() || lifetime > LONGEST_LIFE) {
            return Err(
                Code::InvalidInput.because("A token lasts for more than 0 and at most 100 years.")
            );
        }

        let member = self.enrol(subject.clone()).await?.enabled()?;
        let audit = self
            .permit(
                self.unless_in_person(&subject, Need::Rank(member.role)),
                "token.create",
                &subject,
            )
            .await?;
        let token = Token::new(&member.principal, scopes, order.description, order.lifetime);
        let secret = new_token();
        let audit = audit.with("token", &token.id).with("scopes", order.scopes.join(" "));
        self.store().token_create(&token, &token_hash(&secret), audit).await?;
        Ok(IssuedToken { token, secret, member })
    }

    pub async fn token_list(&self, subject: Option<&str>, paging: &Paging) -> Result<Page<Token>> {
        let subject = self.whose(subject, "token.list").await?;
        self.permit(Need::AdminOr(subject.as_deref()), "token.list", "").await?;
        self.store().token_list(self.org(), subject.as_deref(), paging).await
    }

    /// It takes the token's id, or the token itself, as when one has been found in a log.
    pub async fn token_revoke(&self, id: &str) -> Result<Token> {
        let id = id.trim();
        let token = match self.store().token_get(self.org(), id).await? {
            None => self.store().token_behind(&token_hash(id)).await?,
            by_id => by_id,
        };
        let is_own = |token: &Token| token.subject == self.principal().subject;
        let token =
            token.filter(|token| token.org == self.org() && (is_own(token) || self.is_admin()));
        let token = token.ok_or_else(|| {
            let id = abridge(id, 12);
            Code::NotFound
                .because(format!("There is no token {id:?}. `dispatchd tokens` lists them."))
        })?;

        let need = match is_own(&token) {
            true => Need::AdminOr(Some(&token.subject)),
            false => Need::Rank(self.member(&token.subject).await?.role),
        };
        let audit =
            self.permit(need, "token.revoke", &token.subject).await?.with("token", &token.id);
        self.store().token_revoke(token, audit).await
    }
}
