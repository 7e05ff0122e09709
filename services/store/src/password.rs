//! Passwords, and the one-time links at which they are chosen. Both are known here only by their hashes.

use dispatchd_domain::{Audit, DEFAULT_ORG, Principal, Result, Role, Timestamp};
use sqlx::{Row, any::AnyRow};

use crate::{Store, json::Columns, sql::Sql, token::end_sessions};

pub struct Ticket {
    pub org: String,
    /// `None` for one that makes the first owner.
    pub subject: Option<String>,
    pub issuer: String,
    /// It opens no account that has risen above this.
    pub role: Role,
    pub expires_at: Timestamp,
}

impl Store {
    /// The organizations of this email with its password in each: those with one first, and then `default`.
    pub async fn password_list(
        &self,
        subject: &str,
        org: Option<&str>,
    ) -> Result<Vec<(String, Option<String>)>> {
        let sql = Sql::new("SELECT name, password FROM org CROSS JOIN member WHERE member.org = name AND subject = $1")
            .bind(subject).bind(DEFAULT_ORG).and("name =", org)
            .then("ORDER BY password IS NULL, name <> $2, member.created_at");
        self.rows(sql, |row| Ok((row.try_get("name")?, row.try_get("password")?))).await
    }

    /// It ends their sessions and their links.
    pub async fn password_set(&self, who: &Principal, hash: &str, audit: Audit) -> Result<()> {
        self.change(
            set(who, hash),
            [end_sessions(who), void_tickets(&who.org, &who.subject)],
            audit,
        )
        .await
        .map(drop)
    }

    /// It replaces those that its issuer has made for the same person.
    pub async fn ticket_create(
        &self,
        hash: &str,
        ticket: &Ticket,
        audit: Option<Audit>,
    ) -> Result<()> {
        let with_names = |text| {
            Sql::new(text)
                .bind(hash)
                .bind(ticket.org.as_str())
                .bind(ticket.subject.as_deref().unwrap_or_default())
                .bind(ticket.issuer.as_str())
        };
        let insert = with_names(
            "INSERT INTO ticket (hash, org, subject, issuer, role, expires_at) VALUES ($1, $2, $3, $4, $5, $6)",
        );
        // Each replica prints a first link of its own.
        let replace = with_names(
            "DELETE FROM ticket WHERE hash <> $1 AND org = $2 AND subject = $3 AND subject <> '' AND issuer = $4",
        );
        self.change(insert.bind(ticket.role.as_str()).bind(ticket.expires_at.0), [replace], audit)
            .await
            .map(drop)
    }

    /// Unless it has been used or has expired.
    pub async fn ticket_get(&self, hash: &str) -> Result<Option<Ticket>> {
        let sql = Sql::new(
            "SELECT org, subject, issuer, role, expires_at FROM ticket WHERE hash = $1 AND expires_at > $2",
        );
        let read = |row: AnyRow| {
            let subject =
                Some(row.try_get::<String, _>("subject")?).filter(|subject| !subject.is_empty());
            Ok(Ticket {
                org: row.try_get("org")?,
                subject,
                issuer: row.try_get("issuer")?,
                role: row.id("role")?,
                expires_at: Timestamp(row.try_get("expires_at")?),
            })
        };
        self.row(sql.bind(hash).bind(Timestamp::now().0), read).await
    }

    /// Uses it up, with all others for the same person, and ends their sessions. Gives `false` if another use came first.
    pub async fn ticket_use(
        &self,
        hash: &str,
        ticket: &Ticket,
        who: &Principal,
        password: Option<&str>,
        audit: Audit,
    ) -> Result<bool> {
        let spend = Sql::new(
            "DELETE FROM ticket WHERE (org, subject) IN (SELECT org, subject FROM ticket WHERE hash = $1)",
        );
        let crown = Sql::new(
            "INSERT INTO member (org, subject, role, declared, created_at) VALUES ($1, $2, 'owner', 0, $3)
             ON CONFLICT (org, subject) DO UPDATE SET role = 'owner', disabled = 0",
        ).bind(who.org.as_str()).bind(who.subject.as_str()).bind(Timestamp::now().0);
        let rest = [
            ticket.subject.is_none().then_some(crown),
            password.map(|hash| set(who, hash)),
            Some(end_sessions(who)),
        ];
        self.change(spend.bind(hash), rest.into_iter().flatten(), audit).await
    }
}

fn set(who: &Principal, hash: &str) -> Sql {
    Sql::new("UPDATE member SET password = $3 WHERE org = $1 AND subject = $2")
        .bind(who.org.as_str())
        .bind(who.subject.as_str())
        .bind(hash)
}

/// Those for this person, and those that they have made.
pub(crate) fn void_tickets(org: &str, subject: &str) -> Sql {
    Sql::new("DELETE FROM ticket WHERE org = $1 AND (subject = $2 OR issuer = $2)")
        .bind(org)
        .bind(subject)
}
