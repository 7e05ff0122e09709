//! Sign-in as a pause: each person's own account at an MCP server or an API.

use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::support::{
    platform::{Person::*, Platform, Transport},
    provider::{Provider, TOKEN_MARK},
    *,
};

const WHOAMI: &str = r#"call call-tool {"name": "mcp__desk__whoami"}"#;

on_transports!(a_request_in_a_chat_waits_for_its_own_persons_sign_in => [slack: SlackSocket, telegram: TelegramPolling]);
on_both_engines!(five_calls_with_an_expired_token_refresh_it_once);

/// The connection `desk`, and Ana with her browser.
struct Desk {
    server: Server,
    ana: Client,
    window: Window,
    provider: Provider,
    fake: Fake,
    site: Site,
}

fn link_in(task: &Value) -> String {
    waits(task, "signIn")[0]["url"].as_str().unwrap().to_owned()
}

/// It does `first`, and then asks the provider who it is.
fn script(site: &Site, first: &str) -> String {
    format!(
        "{first}\nconst headers = {{ authorization: `Bearer ${{await ctx.getToken('desk')}}` }};
        const reply = await ctx.fetch('{}/me', {{ method: 'POST', headers }});
        return reply.status === 401 ? ctx.requireAuth('desk') : reply.json();",
        site.env["DESK"]
    )
}

impl Desk {
    async fn start(engine: Engine, furnish: impl Fn(&Site)) -> Self {
        let (fake, provider) = (Fake::start(), Provider::start());
        let mut site = Site::with_refund(engine, &fake).await;
        let config = format!("{FINANCE}\negress: {{ allowPrivate: ['{}'] }}", provider.url());
        furnish(
            site.configure("openai-compatible", "", &config)
                .set("DESK", provider.url())
                .using("desk", &provider.connection("")),
        );
        let server = site.serve().await;
        let (ana, window) = (
            server.member("ana@example.com").app("shop"),
            server.signed_in("", "ana@example.com", "MEMBER").await,
        );
        Self { server, ana, window, provider, fake, site }
    }

    /// Asks, signs in when the task waits for that, and gives the answer.
    async fn signing_in(&self, text: &str) -> String {
        let task = self.ana.ask(text).await;
        self.provider.sign_in(&self.window, &link_in(&task), "ana").await;
        answer(&self.ana.ended(&task["id"]).await).to_owned()
    }

    async fn sign_out(&self) {
        self.window.post("/connections", &[("do", "sign-out"), ("name", "desk")]).await.is(303);
    }

    async fn assert_no_token_has_leaked(&self) {
        assert_eq!(self.site.count(&format!("journal WHERE entry LIKE '%{TOKEN_MARK}%'")).await, 0);
        assert!(
            !format!("{:?}{}", self.fake.record().seen, self.server.log()).contains(TOKEN_MARK)
        );
    }
}

async fn a_request_in_a_chat_waits_for_its_own_persons_sign_in(transport: Transport) {
    let (bot, fake, provider) = (Platform::start(transport), Fake::start(), Provider::start());
    let mut site = Stage::site(Engine::Embedded, &bot, &fake, ("", "")).await;
    site.set("DISPATCHD_PUBLIC_URL", "http://agents.example.com")
        .using("desk", &provider.connection(""));
    let mut stage = Stage::open(site, bot, fake).await;
    let link_of = async |stage: &Stage, person| {
        stage.bot.mention(person, &format!("ask shop {WHOAMI}"));
        let card = stage.bot.shows(&stage.bot.direct_chat(person), "works only for").await;
        regex::Regex::new(r"http://agents[\w./?=%@]+\w")
            .unwrap()
            .find(&format!("{} {}", card.text, card.arguments))
            .unwrap_or_else(|| panic!("{}", card.text))
            .as_str()
            .to_owned()
    };
    let hers = link_of(&stage, Ana).await;
    let waiting =
        stage.bot.shows(stage.bot.group(), "Waiting for ana@example.com to sign in to desk").await;
    assert!(!waiting.text.contains("http"));

    stage.kill_and_restart().await;
    let (ana, ben) = (
        stage.server.signed_in("", "ana@example.com", "MEMBER").await,
        stage.server.signed_in("", "ben@example.com", "MEMBER").await,
    );
    assert_says!(ben.get(local(&hers)).await.is(403).text, "This link is for someone else");
    assert_says!(provider.sign_in(&ana, &hers, "ana").await.text, "Your request goes on");
    assert_eq!(stage.bot.shows(stage.bot.group(), "[[I am ana]]").await.under, waiting.under);

    let his = link_of(&stage, Ben).await;
    assert_ne!(his, hers);
    provider.sign_in(&ben, &his, "ben").await;
    let texts = stage.settled(stage.bot.group()).await;
    assert_eq!(
        Vec::from_iter(texts.iter().filter(|text| !text.contains("Signed in."))),
        ["[[I am ana]]", "[[I am ben]]"]
    );
}

#[tokio::test]
async fn a_flow_is_finished_once_and_only_by_who_began_it() {
    let desk = Desk::start(Engine::Embedded, |_| {}).await;
    let task = desk.ana.ask(WHOAMI).await;
    let page =
        desk.window.post(local(&link_in(&task)), &[]).await.is(303).header("location").to_owned();
    let asked = query_of(&page);
    assert_eq!(
        [&asked["scope"], &asked["resource"]],
        ["desk", &format!("{}/mcp", desk.provider.url())]
    );

    let back = desk.provider.admit(&page, "ana").await;
    desk.server.signed_in("", "ben@example.com", "MEMBER").await.get(local(&back)).await.is(403);
    assert_ne!(desk.server.window().get(local(&back)).await.status, 200);
    assert_says!(
        desk.window.get(&format!("{}&iss=https://elsewhere.example.com", local(&back))).await.text,
        "another issuer"
    );
    assert_says!(
        desk.window.get("/oauth/callback?error=access_denied&state=desk.a").await.is(403).text,
        "access_denied"
    );
    assert_eq!(state(&desk.ana.task(&task["id"]).await), "AUTH_REQUIRED");
    desk.window.get(local(&back)).await.is(200);
    desk.window.get(local(&back)).await.is(403);
    assert_eq!(answer(&desk.ana.ended(&task["id"]).await), "[I am ana]");

    assert_says!(desk.ana.ask(&WHOAMI.replace("whoami", "headers")).await, "authorization");
    desk.assert_no_token_has_leaked().await;
    assert!(!desk.window.get("/settings").await.text.contains("sign-in"));
}

async fn five_calls_with_an_expired_token_refresh_it_once(engine: Engine) {
    let desk = Desk::start(engine, |_| {}).await;
    desk.signing_in(WHOAMI).await;
    let other = if engine == Engine::Cluster { Some(desk.site.serve().await) } else { None };
    let callers = [&desk.server, other.as_ref().unwrap_or(&desk.server)]
        .map(|server| server.member("ana@example.com").app("shop"));
    desk.provider.world().access.clear();
    for task in futures::future::join_all((0..5).map(|n| callers[n % 2].ask(WHOAMI))).await {
        assert_eq!(answer(&task), "[I am ana]");
    }
    assert_eq!(desk.provider.world().refreshes, 1);
}

#[tokio::test]
async fn we_register_again_when_the_issuer_forgets_us_or_our_address_changes() {
    let desk = Desk::start(Engine::Embedded, |_| {}).await;
    desk.signing_in(WHOAMI).await;
    desk.provider.world().clients.clear();
    desk.provider.world().access.clear();
    assert_eq!(desk.signing_in(WHOAMI).await, "[I am ana]");
    assert_eq!(desk.provider.world().refreshes, 1);

    desk.sign_out().await;
    desk.server.stop(Signal::TERM).await;
    let server =
        desk.site.serve_with(&[], &[("DISPATCHD_PUBLIC_URL", "http://new.example.com")]).await;
    let moved = Desk {
        ana: server.member("ana@example.com").app("shop"),
        window: desk.window.at(&server),
        server,
        ..desk
    };
    assert_eq!(moved.signing_in(WHOAMI).await, "[I am ana]");
    assert!(
        moved
            .provider
            .world()
            .clients
            .values()
            .any(|redirect| redirect == "http://new.example.com/oauth/callback")
    );
}

#[tokio::test]
async fn it_works_for_an_action_a_script_a_sub_agent_and_code_mode() {
    let desk = Desk::start(Engine::Embedded, |site| {
        site.connection("desk", "oauth: { issuer: '${env.DESK}', scope: desk }")
            .app("shop", "tools: [code]\nconnections: [desk]")
            .profile("clerk", "");
        site.action("me", "readOnly: true\nauth: desk\nhttp: { url: '${env.DESK}/me' }");
        site.script("scripted", "auth: desk", &script(site, ""));
    })
    .await;
    let (status, refusal) = desk.ana.call("me", json!({})).await;
    assert_eq!((status, &refusal["error"]["code"]), (403, &json!("SIGN_IN_REQUIRED")));
    assert_says!(refusal, "/connections/desk?for=ana%40example.com");

    let code = calling("run-code", json!({ "code": "return await tools.me({})" }));
    for text in ["call me {}", "call scripted {}", "spawn clerk call me {}", &code] {
        assert_says!(desk.signing_in(text).await, r#""person":"ana""#);
        desk.provider.world().access.clear();
        assert_says!(answer(&desk.ana.ask(text).await), r#""person":"ana""#);
        desk.sign_out().await;
    }
    assert_eq!(desk.provider.world().refreshes, 4);
    desk.assert_no_token_has_leaked().await;
}

#[tokio::test]
async fn a_script_that_has_changed_something_is_not_run_again() {
    let desk = Desk::start(Engine::Embedded, |site| {
        site.script("both", "", &script(site, "await ctx.action('charge');"));
    })
    .await;
    assert_says!(answer(&desk.ana.ask("call both {}").await), "Sign in to desk at", "stays done");
    desk.signing_in(WHOAMI).await;
    desk.provider.world().access.clear();
    assert_says!(
        answer(&desk.ana.ask("call both {}").await),
        "There is a new one now",
        "stays done"
    );
    assert_says!(answer(&desk.ana.ask("call both {}").await), r#""person":"ana""#);
    assert_eq!(desk.fake.runs("charge"), 3);
}

#[tokio::test]
async fn an_approved_call_is_not_asked_about_again_after_its_sign_in() {
    let guarded = "auth: desk\nneedsApproval: true\napproval: { by: [group:finance] }\nhttp: { url: '${env.DESK}/me' }";
    let desk = Desk::start(Engine::Embedded, |site| _ = site.action("me", guarded)).await;
    let task = desk.ana.ask("call me {}").await;
    desk.server
        .approver("ben@example.com")
        .await
        .decide(&waits(&task, "approval")[0], "approve")
        .await;
    until("it waits for the sign-in", async || {
        state(&desk.ana.task(&task["id"]).await) == "AUTH_REQUIRED"
    })
    .await;
    desk.provider.sign_in(&desk.window, &link_in(&desk.ana.task(&task["id"]).await), "ana").await;
    assert_says!(answer(&desk.ana.ended(&task["id"]).await), r#""person":"ana""#);
    assert_eq!(desk.provider.stub.seen(stub::at("/me")).len(), 1);
}

#[tokio::test]
async fn a_job_with_no_token_tells_its_owner() {
    let (bot, fake, provider) =
        (Platform::start(Transport::SlackSocket), Fake::start(), Provider::start());
    let site = Stage::site(Engine::Embedded, &bot, &fake, ("", "")).await;
    site.using("desk", &provider.connection(""));
    let stage = Stage::open(site, bot, fake).await;
    let ana = stage.server.own("ana@example.com").await;
    ana.store("PERSONAL", "jobs/hers.md", "---\napp: shop\nevent: none\n---\nLook.").await;
    stage.fake.will([Act::call("call-tool", json!({ "name": "mcp__desk__charge" }))]);
    ana.call("RunJob", json!({ "name": "shop/hers" })).await;

    assert_says!(
        stage.bot.shows(&stage.bot.direct_chat(Ana), "sign in to desk").await.text,
        "/connections/desk?for=ana"
    );
    let window = stage.server.signed_in("", "ana@example.com", "MEMBER").await;
    assert_says!(window.get("/threads").await.text, "sign in to desk");
    provider.sign_in(&window, &format!("{}/connections/desk", stage.server.url), "ana").await;
    until("the job has gone on", async || provider.world().charges == 1).await;
}

#[tokio::test]
#[ignore = "needs Postgres and NATS: use tests/run"]
async fn nodes_without_the_master_key_take_any_step() {
    let (fake, provider) = (Fake::start(), Provider::start());
    let mut site = Site::with_fake(Engine::Cluster, &fake).await;
    site.set("DISPATCHD_NODE_TOKEN", "token-of-a-node").using("desk", &provider.connection(""));
    let control = site.serve_with(&["--roles", "control"], &[]).await;
    let node = async |roles| site.serve_under(&control.admin.url, &["--roles", roles], &[]).await;
    let (_worker, one, two) = (node("worker").await, node("gateway").await, node("gateway").await);

    let (ana, window) = (
        one.member("ana@example.com").app("shop"),
        one.signed_in("", "ana@example.com", "MEMBER").await,
    );
    let task = ana.ask(WHOAMI).await;
    let left = window.post(local(&link_in(&task)), &[]).await.is(303);
    window.at(&two).get(local(&provider.admit(left.header("location"), "ana").await)).await.is(200);
    assert_eq!(answer(&ana.ended(&task["id"]).await), "[I am ana]");
}

#[tokio::test]
async fn with_no_server_the_command_gives_the_link_and_waits() {
    let (fake, provider) = (Fake::start(), Provider::start());
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    let mut invoke = site
        .using("desk", &provider.connection(""))
        .program(PROGRAM, &["invoke", "shop", WHOAMI])
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(invoke.stderr.take().unwrap()).lines();
    while let Some(line) = lines.next_line().await.unwrap() {
        if let Some(page) = line.strip_prefix("To go on, sign in to desk: ") {
            let back = provider.admit(page, "the owner").await;
            Window::new(back.strip_suffix(local(&back)).unwrap()).get(local(&back)).await.is(200);
        }
    }
    assert_eq!(
        Ran::from(invoke.wait_with_output().await.unwrap()).exits(0).stdout.trim(),
        "[I am the owner]"
    );
}
