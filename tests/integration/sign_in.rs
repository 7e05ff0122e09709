//! Passwords, one-time links, sessions, and the guards around them.

use futures::future::join_all;
use reqwest::Method;
use serde_json::json;

use crate::support::*;

const ANA: &str = "ana@example.com";

async fn serving(engine: Engine, config: &str) -> (Site, Server) {
    let site = Site::on(engine).await;
    site.write(
        "dispatchd.yaml",
        format!("name: {}\nmodels: {{ default: {{ provider: scripted }} }}\n{config}", site.name),
    );
    let server = site.serve().await;
    (site, server)
}

async fn the_first_link_makes_one_owner(engine: Engine) {
    let (site, server) = serving(engine, "").await;
    let (link, window) = (path_of(server.setup_link.as_ref().unwrap()), server.window());
    assert_eq!(window.get("/").await.is(303).header("location"), "/login");
    window.post("/join/dps_made_up", &[("email", ANA), ("password", PASSWORD)]).await.is(404);
    let short = window.post(&link, &[("email", ANA), ("password", "short")]).await.is(400);
    assert_says!(short.text, "12 to 256 characters", format!("value=\"{ANA}\""));

    let emails = ["a@example.com", "b@example.com", "c@example.com"];
    let tries = join_all(emails.map(async |email| {
        server.window().post(&link, &[("email", email), ("password", PASSWORD)]).await.status
    }))
    .await;
    assert_eq!(tries.iter().filter(|status| **status == 303).count(), 1, "{tries:?}");
    assert_eq!(site.count("member WHERE role = 'owner' AND password LIKE '$argon2id$%'").await, 1);
    assert_eq!(site.count("member").await, 1);
    window.get(&link).await.is(404);
    server.stop(rustix::process::Signal::TERM).await;
    assert_eq!(site.serve().await.setup_link, None);
}

async fn guesses_are_counted_even_when_they_come_at_once(engine: Engine) {
    let (site, server) = serving(engine, "").await;
    server.signed_in("", ANA, "MEMBER").await;
    server.signed_in("", "ben@example.com", "MEMBER").await;
    let window = server.window();
    let tries = join_all(
        (0..25)
            .map(async |n| window.sign_in(" Ana@Example.com", &format!("guess {n}")).await.status),
    )
    .await;
    assert_eq!(
        [401, 429].map(|status| tries.iter().filter(|got| **got == status).count()),
        [10, 15]
    );
    assert_says!(window.sign_in(ANA, PASSWORD).await.is(429).text, "Try again in 15 minutes");
    let unknown = window.sign_in("nobody@example.com", PASSWORD).await.is(401);
    assert_says!(
        unknown.text,
        "The email or the password is wrong.",
        "value=\"nobody@example.com\""
    );
    assert!(!unknown.text.contains(PASSWORD));
    window.sign_in("ben@example.com", PASSWORD).await.is(303);

    site.execute("UPDATE attempt SET expires_at = 1").await.unwrap();
    window.sign_in(ANA, PASSWORD).await.is(303);
    site.execute("UPDATE attempt SET tries = 100 WHERE name LIKE 'from %'").await.unwrap();
    window.sign_in("ben@example.com", PASSWORD).await.is(429);
    let elsewhere = window
        .form("/login", &[("email", ANA), ("password", PASSWORD)])
        .header("x-forwarded-for", "203.0.113.9");
    window.send(elsewhere.header("sec-fetch-site", "same-origin")).await.is(303);
}

async fn a_session_ends_when_it_is_revoked_or_its_password_is_changed(engine: Engine) {
    let (site, server) = serving(engine, "").await;
    let (first, admin) = (
        server.signed_in("", ANA, "MEMBER").await,
        server.signed_in("", "ops@example.com", "ADMIN").await,
    );
    let another = async |password| {
        let window = server.window();
        window.sign_in(ANA, password).await.is(303);
        window
    };
    let second = another(PASSWORD).await;
    let id = first.get("/settings").await.first(r#"form="revoke" name="id" value="([^"]+)"#);
    first.post("/settings", &[("do", "revoke"), ("id", &id)]).await.is(303);
    assert_eq!((first.who().await.as_deref(), second.who().await), (Some(ANA), None));

    let (third, new) = (another(PASSWORD).await, "other plain words");
    first
        .post("/settings", &[("do", "password"), ("current", "wrong"), ("new", new)])
        .await
        .is(400);
    first
        .post("/settings", &[("do", "password"), ("current", PASSWORD), ("new", new)])
        .await
        .is(303);
    assert_eq!((first.who().await.as_deref(), third.who().await), (Some(ANA), None));

    let cookie = first.cookies.lock().unwrap()["dispatchd_session"].clone();
    assert_eq!(server.with_token(Some(&cookie)).get("/poll").await.0, 401);
    first.post("/settings", &[("do", "sign-out")]).await.is(303);
    first.cookies.lock().unwrap().insert("dispatchd_session".into(), cookie);
    assert_eq!(first.who().await, None);
    let token = server.admin.token("", ANA, "MEMBER", &[]).await;
    first.cookies.lock().unwrap().insert("dispatchd_session".into(), token);
    assert_eq!(first.who().await, None);

    for deed in ["sign-out", "disable"] {
        let window = another(new).await;
        admin.post("/settings/people", &[("do", deed), ("email", ANA)]).await.is(303);
        assert_eq!(window.who().await, None, "{deed}");
    }
    server.window().sign_in(ANA, new).await.is(403);
    site.execute("UPDATE token SET expires_at = 1").await.unwrap();
    assert_eq!(admin.who().await, None);
}

async fn a_link_that_was_kept_ends_with_any_change_to_either_person(engine: Engine) {
    let (site, server) = serving(engine, "").await;
    let owner = server.signed_in("", "boss@example.com", "OWNER").await;
    let admin = server.signed_in("", "ops@example.com", "ADMIN").await;
    let ana = server.signed_in("", ANA, "MEMBER").await;
    let link = async || {
        path_of(&admin.post("/settings/people", &[("do", "relink"), ("email", ANA)]).await.secret())
    };
    let is_spent = async |link: &str| {
        server.window().post(link, &[("password", "someone else's words")]).await.is(404)
    };

    let kept = link().await;
    ana.post(
        "/settings",
        &[("do", "password"), ("current", PASSWORD), ("new", "other plain words")],
    )
    .await
    .is(303);
    is_spent(&kept).await;

    let kept = link().await;
    site.execute("UPDATE member SET role = 'owner' WHERE subject LIKE 'ana@%'").await.unwrap();
    is_spent(&kept).await;

    for (deed, who) in [("role", ANA), ("sign-out", ANA), ("disable", "ops@example.com")] {
        site.execute("UPDATE member SET role = 'member' WHERE subject LIKE 'ana@%'").await.unwrap();
        let kept = link().await;
        owner
            .post("/settings/people", &[("do", deed), ("email", who), ("role", "admin")])
            .await
            .is(303);
        is_spent(&kept).await;
    }
}

#[tokio::test]
async fn signing_in_to_one_organization_forgives_no_guess_at_another() {
    let (_site, server) = serving(Engine::Embedded, "").await;
    let owner = server.signed_in("", ANA, "OWNER").await;
    let found =
        owner.post("/settings/people", &[("do", "found"), ("org", "acme"), ("email", ANA)]).await;
    join_all((0..10).map(async |_| server.window().sign_in(ANA, "a guess").await.is(401))).await;
    server.window().post(&path_of(&found.secret()), &[("password", PASSWORD)]).await.is(303);
    server.window().sign_in(ANA, PASSWORD).await.is(429);
}

on_both_engines!(
    a_link_that_was_kept_ends_with_any_change_to_either_person,
    the_first_link_makes_one_owner,
    guesses_are_counted_even_when_they_come_at_once,
    a_session_ends_when_it_is_revoked_or_its_password_is_changed
);

#[tokio::test]
async fn people_return_to_their_page_and_never_to_another_site() {
    let (_site, server) = serving(Engine::Embedded, "").await;
    server.signed_in("", ANA, "MEMBER").await;
    let window = server.window();
    let login = window.get("/threads?q=a+b&of=shared").await.is(303).header("location").to_owned();
    let return_from = async |login: &str| {
        window
            .post(login, &[("email", ANA), ("password", PASSWORD)])
            .await
            .header("location")
            .to_owned()
    };
    assert_eq!(return_from(&login).await, "/threads?q=a+b&of=shared");
    for next in [
        "//evil.test",
        "/%5Cevil.test",
        "/%09/evil.test",
        "https://evil.test",
        "javascript:alert(1)",
        "/%0D%0Aa:b",
    ] {
        assert_eq!(return_from(&format!("/login?next={next}")).await, "/", "{next}");
    }
}

#[tokio::test]
async fn another_site_cannot_use_a_session() {
    let (site, server) = serving(Engine::Embedded, "").await;
    let window = server.signed_in("", ANA, "MEMBER").await;
    let requests = || {
        [
            window.form("/settings", &[("do", "token")]),
            window.form("/login", &[("email", ANA), ("password", PASSWORD)]),
            window.request(Method::PUT, "/state/a").body("1"),
        ]
    };
    let foreign = [
        ("sec-fetch-site", "cross-site"),
        ("sec-fetch-site", "same-site"),
        ("origin", "http://evil.test"),
        ("origin", "null"),
        ("accept", "*/*"),
    ];
    for (name, value) in foreign {
        for request in requests() {
            window.send(request.header(name, value)).await.is(403);
        }
    }
    assert_eq!((site.count("token").await, site.count("app_state").await), (1, 0));
    for request in requests() {
        assert!(window.send(request.header("origin", &server.url)).await.status < 400);
    }
}

#[tokio::test]
async fn over_https_the_cookie_is_secure_and_may_be_for_a_domain() {
    for (config, start, attributes) in [
        (
            "",
            "__Host-dispatchd_session=",
            "; HttpOnly; SameSite=Lax; Secure; Path=/; Max-Age=1209600",
        ),
        (
            "auth: { sessions: { lifetime: 1h, domain: .Example.com } }",
            "__Secure-dispatchd_session=",
            "; Secure; Path=/; Domain=example.com; Max-Age=3600",
        ),
    ] {
        let site = Site::empty();
        site.write(
            "dispatchd.yaml",
            format!("models: {{ default: {{ provider: scripted }} }}\n{config}"),
        );
        let server =
            site.serve_with(&[], &[("DISPATCHD_PUBLIC_URL", "https://agents.example.com")]).await;
        let (link, window) = (server.setup_link.as_ref().unwrap(), server.window());
        assert!(link.starts_with("https://agents.example.com/join/"));
        let joined = window.post(&path_of(link), &[("email", ANA), ("password", PASSWORD)]).await;
        let cookie = joined.header("set-cookie");
        assert!(cookie.starts_with(start) && cookie.ends_with(attributes), "{cookie}");
        assert_eq!(window.who().await.as_deref(), Some(ANA));
    }
}

#[tokio::test]
async fn a_header_counts_only_from_the_proxy() {
    for (from, status) in [("127.0.0.0/8", 200), ("10.0.3.7", 303)] {
        let (_site, server) = serving(
            Engine::Embedded,
            &format!(
                "auth: {{ domains: [example.com], proxy: {{ header: X-Email, from: [{from}] }} }}"
            ),
        )
        .await;
        let window = server.window();
        let asking = |email| window.request(Method::GET, "/settings").header("x-email", email);
        let page = window.send(asking("Ana@example.com")).await.is(status);
        if status == 200 {
            assert_says!(page.text, ANA);
            window.send(asking("eve@elsewhere.example")).await.is(403);
            window.send(asking("owner")).await.is(303);
            window.send(asking(ANA).header("x-email", "ben@example.com")).await.is(303);
            window
                .send(window.form("/settings", &[("do", "token")]).header("x-email", ANA))
                .await
                .is(403);
        }
    }
}

#[tokio::test]
async fn an_invitation_works_once_and_takes_the_rank_of_whom_it_is_for() {
    let (site, server) = serving(Engine::Embedded, "").await;
    let (owner, admin) = (
        server.signed_in("", "boss@example.com", "OWNER").await,
        server.signed_in("", "ops@example.com", "ADMIN").await,
    );
    assert_eq!(
        server.window().get(&path_of(server.setup_link.as_ref().unwrap())).await.status,
        404
    );
    let invite = async |email, role| {
        admin.post("/settings/people", &[("do", "invite"), ("email", email), ("role", role)]).await
    };
    assert_says!(
        invite("new@example.com", "owner").await.is(403).text,
        "the role `owner`",
        "value=\"new@example.com\""
    );
    invite("boss@example.com", "").await.is(403);
    assert_says!(invite("boss@example.com", "member").await.is(409).text, "with the role owner");
    invite("not an email", "member").await.is(400);

    let (older, link, window) = (
        path_of(&invite(ANA, "member").await.secret()),
        path_of(&invite(ANA, "").await.secret()),
        server.window(),
    );
    window.get(&link).await.is(200);
    window.post(&link, &[("email", "boss@example.com"), ("password", PASSWORD)]).await.is(303);
    assert_eq!(window.who().await.as_deref(), Some(ANA));
    for spent in [link, older] {
        window.post(&spent, &[("password", "someone else's words")]).await.is(404);
    }
    let late = path_of(&invite("cy@example.com", "member").await.secret());
    site.execute("UPDATE ticket SET expires_at = 1").await.unwrap();
    window.get(&late).await.is(404);

    let found = [("do", "found"), ("org", "acme"), ("email", ANA)];
    admin.post("/settings/people", &found).await.is(403);
    let (link, there) =
        (path_of(&owner.post("/settings/people", &found).await.secret()), server.window());
    owner.post("/settings/people", &found).await.is(409);
    there.post(&link, &[("password", "words for another place")]).await.is(303);
    assert_eq!(there.get("/settings/people").await.all(r#"class="words"><strong>([^<]*)"#), [ANA]);
    there.sign_in(ANA, "words for another place").await.is(401);
    there
        .post("/login", &[("email", ANA), ("password", "words for another place"), ("org", "acme")])
        .await
        .is(303);
    assert_eq!(there.who().await.unwrap(), format!("{ANA} · acme"));
}

#[tokio::test]
async fn a_member_makes_a_token_only_in_person() {
    let (_site, server) = serving(Engine::Embedded, "").await;
    let window = server.signed_in("", ANA, "MEMBER").await;
    let made = window
        .post(
            "/settings",
            &[("do", "token"), ("description", "CI"), ("days", "30"), ("scope", "admin")],
        )
        .await;
    let token = server.admin.with_token(Some(&made.secret()));
    assert_eq!(column(&token.list("ListTokens", json!({})).await, "/description"), ["CI"]);
    assert_says!(
        token.refusal("CreateToken", json!({ "subject": ANA, "scopes": ["approve"] })).await,
        "the role `admin`"
    );
    window.post("/settings", &[("do", "token"), ("scope", "publish")]).await.is(403);
    assert!(!window.get("/settings").await.text.contains(&made.secret()));
    assert!(window.post("/settings", &[("do", "link")]).await.secret().starts_with("/link "));
}

#[tokio::test]
async fn a_way_in_that_is_set_up_wrongly_is_named() {
    for (auth, cause) in [
        ("proxy: { header: X-Email, from: [0.0.0.0/0] }", "would let anyone say who they are"),
        ("proxy: { header: X-Email }", "the key `from` is missing"),
        ("google: { clientId: a }", "the key `clientSecret` is missing"),
        (
            "github: { clientId: a, clientSecret: '${keys.A}', url: 'http://git.example.com' }",
            "not an https address",
        ),
        (
            "oidc: { issuer: 'https://a.example', audience: a, clientSecret: '${keys.A}' }",
            "`clientId` is missing",
        ),
        (
            "oidc: { issuer: 'https://a.example', clientId: a, groupsClaim: groups }",
            "Add `clientSecret`",
        ),
        ("sessions: { lifetime: 30 }", "has no unit"),
    ] {
        let site = Site::empty();
        site.write(
            "dispatchd.yaml",
            format!("models: {{ default: {{ provider: scripted }} }}\nauth: {{ {auth} }}"),
        );
        let ran = site.run(&["check"]).await.exits(1);
        assert_says!(ran.stdout + &ran.stderr, "dispatchd.yaml:2", cause);
    }
}
