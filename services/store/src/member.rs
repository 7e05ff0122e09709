//! Organizations, their members and their groups.

use std::collections::{BTreeMap, BTreeSet};

use dispatchd_domain::{Audit, Page, Paging, Principal, Result, Role, Timestamp};
use sqlx::{Row, any::AnyRow};

use crate::{
    Store,
    bulk::Bulk,
    error::OrStoreError,
    json::{Columns, encode},
    lookup::Keyed,
    password::void_tickets,
    sql::{Order, Sql, check_text},
};

macro_rules! select {
    ($from:literal) => {
        concat!(
            "SELECT org, subject, role, disabled, declared, created_at, servers,
                    (SELECT COALESCE(string_agg(name, '\n'), '') FROM group_member g
                     WHERE g.org = member.org AND g.subject = member.subject) AS group_names ",
            $from
        )
    };
}

#[derive(Debug)]
pub struct Org {
    pub name: String,
    pub created_at: Option<Timestamp>,
}

/// What the database says of a member. `dispatchd.yaml` may say more.
#[derive(Clone, Debug)]
pub struct MemberRecord {
    pub subject: String,
    pub role: Role,
    pub disabled: bool,
    /// A service account that counts only while `dispatchd.yaml` names it.
    pub declared: bool,
    pub groups: BTreeSet<String>,
    pub joined_at: Timestamp,
    /// The addresses of the MCP servers that they have added, by name.
    pub servers: BTreeMap<String, String>,
}

impl Keyed for MemberRecord {
    /// An organization and a subject.
    type Key = (String, String);

    fn query() -> &'static Bulk {
        static EACH: Bulk =
            Bulk::new("org, subject", select!("FROM given JOIN member USING (org, subject)"));
        &EACH
    }

    fn read(row: AnyRow) -> sqlx::Result<(Self::Key, Self)> {
        Ok(((row.try_get("org")?, row.try_get("subject")?), member(row)?))
    }
}

pub struct NewMember<'a> {
    pub org: &'a str,
    pub subject: &'a str,
    pub role: Role,
    pub declared: bool,
}

impl Store {
    /// Gives `false` if it exists already.
    pub async fn org_create(&self, name: &str, audit: Audit) -> Result<bool> {
        self.change(org_insert(name), [], audit).await
    }

    pub async fn org_get(&self, name: &str) -> Result<Option<Org>> {
        self.row(Sql::new("SELECT name, created_at FROM org WHERE name = $1").bind(name), org).await
    }

    pub async fn org_list(&self, paging: &Paging) -> Result<Page<Org>> {
        let all = Sql::new("SELECT name, created_at FROM org WHERE TRUE");
        self.page(all, Order::Rising(&["name"]), paging, org).await
    }

    pub async fn member_get(&self, org: &str, subject: &str) -> Result<Option<MemberRecord>> {
        check_text(org).and(check_text(subject))?;
        Ok(self.lookups.members.get(vec![(org.to_owned(), subject.to_owned())]).await?.pop())
    }

    pub async fn member_list(&self, org: &str, paging: &Paging) -> Result<Page<MemberRecord>> {
        let all = Sql::new(select!("FROM member WHERE org = $1")).bind(org);
        self.page(all, Order::Rising(&["subject"]), paging, member).await
    }

    /// Makes the organization too, if need be. Gives `false` if they are a member already.
    pub async fn member_add(&self, new: NewMember<'_>, audit: Audit) -> Result<bool> {
        let insert = Sql::new(
            "INSERT INTO member (org, subject, role, declared, created_at) VALUES ($1, $2, $3, $4, $5)
             ON CONFLICT (org, subject) DO NOTHING",
        )
        .bind(new.org)
        .bind(new.subject)
        .bind(new.role.as_str())
        .bind(i64::from(new.declared))
        .bind(Timestamp::now().0);
        self.change(insert, [org_insert(new.org)], audit).await
    }

    /// What is `None` stays as it is. It ends the links for them and by them.
    pub async fn member_update(
        &self,
        org: &str,
        subject: &str,
        (role, disabled): (Option<Role>, Option<bool>),
        audit: Audit,
    ) -> Result<bool> {
        let update = Sql::new(
            "UPDATE member SET role = COALESCE($3, role), disabled = COALESCE($4, disabled)
             WHERE org = $1 AND subject = $2",
        )
        .bind(org)
        .bind(subject)
        .bind(role.map(Role::as_str))
        .bind(disabled.map(i64::from));
        self.change(update, [void_tickets(org, subject)], audit).await
    }

    /// Their tokens and their places in groups go too.
    pub async fn member_delete(&self, org: &str, subject: &str, audit: Audit) -> Result<bool> {
        let delete = Sql::new("DELETE FROM member WHERE org = $1 AND subject = $2");
        self.change(delete.bind(org).bind(subject), [], audit).await
    }

    /// Puts a member in a group or takes them out. Gives whether that changed anything.
    pub async fn group_place(
        &self,
        org: &str,
        group: &str,
        subject: &str,
        inside: bool,
        audit: Audit,
    ) -> Result<bool> {
        let sql = Sql::new(if inside {
            "INSERT INTO group_member (org, name, subject) VALUES ($1, $2, $3)
             ON CONFLICT (org, subject, name) DO UPDATE SET vouched = 0 WHERE group_member.vouched = 1"
        } else {
            "DELETE FROM group_member WHERE org = $1 AND name = $2 AND subject = $3"
        });
        self.change(sql.bind(org).bind(group).bind(subject), [], audit).await
    }

    /// Gives a member just these places by the identity provider's word. Those that an admin has given stay.
    pub async fn groups_vouch(&self, who: &Principal, groups: &BTreeSet<String>) -> Result<()> {
        let theirs = |text: &str| Sql::new(text).bind(who.org.as_str()).bind(who.subject.as_str());
        let leave =
            theirs("DELETE FROM group_member WHERE org = $1 AND subject = $2 AND vouched = 1");
        let join = "INSERT INTO group_member (org, subject, name, vouched) VALUES ($1, $2, $3, 1) ON CONFLICT DO NOTHING";
        let joins = groups.iter().map(|group| theirs(join).bind(group.as_str()));
        self.change_each([leave].into_iter().chain(joins).collect()).await.map(drop)
    }

    /// Gives `false` if their servers are no longer `old`.
    pub async fn member_set_servers(
        &self,
        who: &Principal,
        [old, new]: [&BTreeMap<String, String>; 2],
        audit: Audit,
    ) -> Result<bool> {
        let set = Sql::new(
            "UPDATE member SET servers = $4 WHERE org = $1 AND subject = $2 AND servers = $3",
        );
        let set = set.bind(who.org.as_str()).bind(who.subject.as_str());
        self.change(
            set.bind(encode(old).or_store_error()?.as_str())
                .bind(encode(new).or_store_error()?.as_str()),
            [],
            audit,
        )
        .await
    }

    pub async fn org_has_owner(&self, org: &str) -> Result<bool> {
        let sql = Sql::new("SELECT 1 FROM member WHERE org = $1 AND role = 'owner' LIMIT 1");
        Ok(self.row(sql.bind(org), |_| Ok(())).await?.is_some())
    }

    pub async fn group_list(&self, org: &str, paging: &Paging) -> Result<Page<String>> {
        let names = Sql::new("SELECT DISTINCT name FROM group_member WHERE org = $1").bind(org);
        self.page(names, Order::Rising(&["name"]), paging, |row| row.try_get("name")).await
    }

    /// Those whose row makes them admins or owners.
    pub async fn member_admins(&self, org: &str) -> Result<Vec<String>> {
        let sql = Sql::new("SELECT subject FROM member WHERE org = $1 AND role <> 'member'");
        self.rows(sql.bind(org), |row| row.try_get("subject")).await
    }

    pub async fn group_members(&self, org: &str, group: &str) -> Result<Vec<String>> {
        let sql = Sql::new("SELECT subject FROM group_member WHERE org = $1 AND name = $2");
        self.rows(sql.bind(org).bind(group), |row| row.try_get("subject")).await
    }
}

fn org_insert(name: &str) -> Sql {
    Sql::new("INSERT INTO org (name, created_at) VALUES ($1, $2) ON CONFLICT (name) DO NOTHING")
        .bind(name)
        .bind(Timestamp::now().0)
}

fn org(row: AnyRow) -> sqlx::Result<Org> {
    Ok(Org { name: row.try_get("name")?, created_at: row.time("created_at")? })
}

fn member(row: AnyRow) -> sqlx::Result<MemberRecord> {
    Ok(MemberRecord {
        subject: row.try_get("subject")?,
        role: row.id("role")?,
        disabled: row.try_get::<i64, _>("disabled")? == 1,
        declared: row.try_get::<i64, _>("declared")? == 1,
        groups: row.try_get::<String, _>("group_names")?.lines().map(str::to_owned).collect(),
        joined_at: Timestamp(row.try_get("created_at")?),
        servers: row.json("servers")?,
    })
}
