//! A sandbox's network policy, and the credentials that the proxy adds.

use std::fs;

use base64::{Engine as _, engine::general_purpose::STANDARD};
use rustix::process::Signal;
use serde_json::json;
use tokio::process::Child;

use crate::{sandbox::SANDBOX, support::*};

const TOKEN: &str = "ghs_canary0f7Qw3xZ9kLmN2pRsT5v";

/// A private repository, behind a certificate that the site trusts.
struct Forge {
    url: String,
    _process: Child,
}

impl Forge {
    async fn start(site: &mut Site) -> Self {
        site.certify("forge");
        site.write("source/README", "private words");
        let make = "cd source; git init -q -b main; git add .; git -c user.name=a -c user.email=a@example.com commit -qm one; \
            git clone -q --bare . ../forge/private.git";
        Ran::from(site.program("sh", &["-ec", make]).output().await.unwrap()).exits(0);
        let (script, folder) =
            (repository().join("tests/clients/git_server.py"), site.path("forge"));
        let arguments =
            [script.to_str().unwrap(), "forge.pem", "forge.key", folder.to_str().unwrap(), TOKEN];
        let mut process =
            site.program(&setting("DISPATCHD_TEST_PYTHON"), &arguments).spawn().unwrap();
        let url = lines_of(&mut process).next_line().await.unwrap().unwrap();
        let authority = site.path("forge-ca.pem");
        site.set("SSL_CERT_FILE", authority.to_str().unwrap());
        Self { url, _process: process }
    }

    fn network(&self) -> String {
        let headers = "{ Authorization: 'Basic x-access-token:${keys.GIT}' }";
        format!("network: {{ allow: [{{ host: '{}', headers: {headers} }}] }}", self.url)
    }
}

/// The egress guard lets both the forge and the fake through, so only a network policy can refuse them.
async fn with_forge(engine: Engine, fake: &Fake) -> (Site, Forge) {
    let mut site = Site::with_fake(engine, fake).await;
    let forge = Forge::start(&mut site).await;
    site.configure(
        "openai-compatible",
        "",
        &format!("egress: {{ allowPrivate: ['{}', '{}'] }}", forge.url, fake.url),
    )
    .app("shop", &format!("{SANDBOX}\nsandbox: {{ {} }}", forge.network()));
    (site, forge)
}

#[tokio::test]
#[ignore = "needs bubblewrap: use tests/run"]
async fn git_clones_a_private_repository_and_the_token_is_nowhere() {
    let fake = Fake::start();
    let (mut site, forge) = with_forge(Engine::Embedded, &fake).await;
    let server = site.set("RUST_LOG", "trace").serve().await;
    let (talk, url) = (server.talk(), &forge.url);
    let clone = format!("git clone -q {url}/private.git && cat private/README");
    assert_says!(talk.bash(&clone).await, "[Exit status 128]", "GIT");

    server.admin.grant("GIT", TOKEN, url).await;
    assert_eq!(talk.bash(&clone).await, "private words");
    let push = "cd private; head -c 3000000 /dev/urandom > big; git add .; \
        git -c user.name=b -c user.email=b@example.com commit -qm two; git push -q && git ls-remote origin main | grep -c $(git rev-parse HEAD); rm -rf big .git/objects";
    assert_eq!(talk.bash(push).await, "1");
    let echo = talk
        .bash(&format!(
            "curl -si --compressed -r 0-9 -H 'Authorization: mine' {url}/echo | tee echo"
        ))
        .await;
    assert_says!(echo, "200 OK", "x-seen: Basic ", "authorization: Basic ", "identity");
    assert!(!echo.contains("earned") && !echo.contains("range"), "{echo}");

    let traces = [TOKEN.to_owned(), STANDARD.encode(format!("x-access-token:{TOKEN}"))];
    let inside = talk.bash("env; git config -l; cat echo private/.git/config /proc/*/environ /proc/*/cmdline /etc/hosts; ls -R /tmp").await;
    let mut places = vec![("the sandbox", inside + &echo), ("the log", server.log())];
    places.extend(fake.record().seen.iter().map(|seen| ("a prompt", seen.body.to_string())));
    let stored = fs::read_dir(site.path(".dispatchd"))
        .unwrap()
        .map(|file| fs::read(file.unwrap().path()).unwrap());
    places
        .extend(stored.map(|bytes| ("the database", String::from_utf8_lossy(&bytes).into_owned())));
    let files = sqlx::query_scalar::<_, String>("SELECT base64 FROM sandbox_piece")
        .fetch_all(&mut site.database().await)
        .await
        .unwrap();
    places.extend(files.iter().map(|file| {
        ("the workspace", String::from_utf8_lossy(&STANDARD.decode(file).unwrap()).into_owned())
    }));
    assert!(
        places.iter().any(|(place, text)| *place == "the workspace" && text.contains("x-seen"))
    );
    for (place, text) in places {
        assert!(!traces.iter().any(|trace| text.contains(trace)), "{place} holds the token");
    }
    assert_eq!(
        server.admin.audit(json!({ "operation": "secret.use" })).await.last().unwrap(),
        "owner [shop] secret.use GIT OK"
    );
}

#[tokio::test]
#[ignore = "needs bubblewrap: use tests/run"]
async fn an_unlisted_host_is_refused_after_a_redirect_too() {
    let fake = Fake::start();
    let (site, forge) = with_forge(Engine::Embedded, &fake).await;
    let server = site.serve().await;
    server.admin.grant("GIT", TOKEN, &forge.url).await;
    let (talk, unlisted) = (server.talk(), format!("{}/tool/ok/unlisted", fake.url));
    for arguments in [
        unlisted.clone(),
        format!("-L {}/away?{unlisted}", forge.url),
        format!("-H 'Host: {}' {unlisted}", &forge.url["https://".len()..]),
        unlisted.replace("http:", "https:"),
    ] {
        assert_says!(
            talk.bash(&format!("curl -fsS {arguments}")).await,
            "403",
            "The network policy refuses"
        );
    }
    assert_says!(talk.bash(&format!("curl -sS --proxytunnel {unlisted}")).await, "Exit status");
    assert_eq!(fake.runs("unlisted"), 0);
}

#[tokio::test]
#[ignore = "needs bubblewrap: use tests/run"]
async fn every_public_host_means_no_private_one_and_no_forged_one() {
    let (fake, private) = (Fake::start(), Fake::start());
    let (mut site, forge) = with_forge(Engine::Embedded, &fake).await;
    site.app("shop", &format!("{SANDBOX}\nsandbox: {{ network: {{ allow: '*' }} }}"))
        .certify("other");
    let authority = site.path("other-ca.pem");
    let server = site.set("SSL_CERT_FILE", authority.to_str().unwrap()).serve().await;
    let talk = server.talk();
    assert_eq!(talk.bash(&format!("curl -s {}/tool/ok/open", fake.url)).await, "done");
    assert_says!(
        talk.bash(&format!("curl -sL '{}/tool/redirect/a?{}/tool/ok/a'", fake.url, private.url))
            .await,
        "egress.allowPrivate"
    );
    assert_eq!(private.runs("a"), 0);
    assert_says!(talk.bash(&format!("curl -sk {}/echo", forge.url)).await, "UnknownIssuer");
}

#[tokio::test]
#[ignore = "needs Postgres, NATS and bubblewrap: use tests/run"]
async fn a_script_opens_the_network_for_a_while_on_a_worker_with_no_key() {
    let fake = Fake::start();
    let (mut site, forge) = with_forge(Engine::Cluster, &fake).await;
    let url = &forge.url;
    let checkout = format!(
        "await ctx.sandbox.setNetworkPolicy({{ allow: ['{url}'] }});
        try {{ await ctx.sandbox.run('git clone {url}/private.git'); }} finally {{ await ctx.sandbox.setNetworkPolicy(null); }}
        return ctx.sandbox.read('private/README');"
    );
    site.set("DISPATCHD_NODE_TOKEN", "node-token-of-the-tests")
        .app("shop", SANDBOX)
        .script("checkout", &forge.network(), &checkout)
        .script(
            "open",
            "",
            &format!("await ctx.sandbox.setNetworkPolicy({{ allow: ['{url}'] }});"),
        );
    let control = site.serve_with(&["--roles=control"], &[]).await;
    control.admin.grant("GIT", TOKEN, url).await;
    let worker = site.serve_under(&control.admin.url, &["--roles=gateway,worker"], &[]).await;
    let (talk, status) =
        (worker.talk(), format!("curl -so /dev/null -w '%{{http_code}}' {url}/echo"));

    assert_eq!(talk.call("checkout", json!({})).await, "private words");
    assert_says!(talk.bash(&status).await, "403", "It allows no host");
    // This one has no credential to give, and its choice outlasts the node.
    talk.call("open", json!({})).await;
    worker.stop(Signal::TERM).await;
    let worker = site.serve_under(&control.admin.url, &["--roles=gateway,worker"], &[]).await;
    assert_eq!(talk.through(&worker).bash(&status).await, "401");
    assert_says!(worker.talk().bash(&status).await, "403");
}

#[tokio::test]
async fn a_policy_that_would_not_do_what_it_says_is_refused() {
    let site = Site::with_fake(Engine::Embedded, &Fake::start()).await;
    for (network, cause) in [
        ("allow", "is not a network policy"),
        ("{ allow: [github.com/acme] }", "is not a host"),
        ("{ allow: ['a.com, b.com'] }", "is not a host"),
        ("{ allow: [{ host: '*.a.com', headers: { A: b } }] }", "cannot have these headers"),
        ("{ allow: [{ host: a.com, header: { A: b } }] }", "header"),
        ("{ alow: [a.com] }", "network"),
    ] {
        site.app("shop", &format!("{SANDBOX}\nsandbox:\n  network: {network}"));
        assert_says!(site.run(&["check"]).await.exits(1).stdout, "AGENTS.md:5: error", cause);
    }
}
