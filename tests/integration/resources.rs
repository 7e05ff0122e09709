//! Resources in layers, skills and memory.

use serde_json::{Value, json};

use crate::support::{
    platform::{Person::*, Transport},
    *,
};

on_both_engines!(
    the_nearest_layer_wins_and_effective_says_why,
    versions_are_kept_and_can_be_restored,
    what_is_shared_with_someone_is_offered_and_gives_no_orders,
    appends_from_many_turns_are_all_kept,
    a_tree_keeps_its_prompt_while_it_changes_memory,
    a_search_finds_only_ones_own_memory_and_conversations,
);

const ANA: &str = "ana@example.com";
const BEN: &str = "ben@example.com";

fn tool(input: Value) -> String {
    format!("call resources {input}")
}

fn remember(fact: &str) -> String {
    tool(json!({ "action": "append", "path": "memory/MEMORY.md", "content": fact }))
}

fn skill(description: &str) -> String {
    format!("---\nname: any\ndescription: {description}\n---\nThe body of {description}")
}

/// The instructions of a new conversation.
async fn prompt(client: &Client, fake: &Fake) -> String {
    answer(&client.ask("hi").await);
    fake.last().instructions
}

#[tokio::test]
async fn memory_is_in_the_persons_next_conversation_and_in_no_other_prompt() {
    let stage = Stage::start(Transport::SlackSocket).await;
    let (bot, fake) = (&stage.bot, &stage.fake);
    bot.tell(Ana, &remember("She is allergic to hazelnuts."));
    bot.shows(&bot.direct_chat(Ana), "is saved").await;

    let ana = stage.server.member(ANA);
    for client in [&ana, &ana.app("shop")] {
        assert_says!(prompt(client, fake).await, "allergic to hazelnuts");
    }
    stage.server.admin.call("CreateOrganization", json!({ "name": "acme" })).await;
    let namesake =
        stage.server.with_token(Some(&stage.server.admin.token("acme", ANA, "MEMBER", &[]).await));

    let from = fake.record().seen.len();
    let reads = [
        tool(json!({ "action": "read", "path": "memory/MEMORY.md" })),
        tool(json!({ "action": "search", "query": "allergic" })),
        tool(json!({ "action": "list" })),
        "ask shop hi".to_owned(),
    ];
    for other in [&stage.server.member(BEN), &namesake, &stage.server] {
        assert_says!(
            answer(&other.ask(&reads.join("\n")).await),
            "There is no resource memory/MEMORY.md"
        );
    }
    bot.mention(Ana, &format!("{}\n{}", reads.join("\n"), remember("More.")));
    assert_says!(
        stage.settled(bot.group()).await.concat(),
        "stays out of a chat that others can read"
    );
    let seen = fake.record().seen[from..].to_vec();
    assert_eq!(seen.len(), 12);
    assert!(seen.iter().all(|seen| !seen.body.to_string().contains("hazelnuts")));
    assert_eq!(stage.site.count("resource").await, 1);
}

async fn the_nearest_layer_wins_and_effective_says_why(engine: Engine) {
    let fake = Fake::start();
    let site = Site::with_fake(engine, &fake).await;
    site.write("AGENTS.md", "Rule of the workspace.")
        .write("instructions/tone.md", "Tone of the workspace.")
        .write("instructions/law.md", "Law of the workspace.")
        .write("context/prices.md", "\u{feff}# Our prices\r\n\r\nA kettle is 30.")
        .write("apps/shop/Instructions/tone.md", "Tone of the app.");
    let server = site.serve().await;
    let (ana, ben, her) =
        (server.member(ANA).app("shop"), server.member(BEN).app("shop"), server.own(ANA).await);
    let tones = async |client| {
        let prompt = prompt(client, &fake).await;
        Vec::from_iter(
            prompt.lines().filter_map(|line| line.strip_prefix("Tone of ")).map(str::to_owned),
        )
    };
    assert_eq!(tones(&server).await, ["the workspace."]);
    assert_eq!(tones(&ana).await, ["the app."]);
    server.admin.store("SHARED", "instructions/tone.md", "Tone of everyone.").await;
    her.store("PERSONAL", "instructions/tone.md", "Tone of Ana, ${env.MODEL_KEY}").await;
    her.store("PERSONAL", "agents.md", "Rule of Ana.").await;
    assert_eq!(tones(&ben).await, ["everyone."]);
    assert_eq!(tones(&ana).await, ["Ana, ${env.MODEL_KEY}"]);

    let hers = fake.last().instructions;
    assert_says!(
        hers,
        "Rule of the workspace.",
        "Be shop.",
        "Rule of Ana.",
        "Law of the",
        "context/prices.md: Our prices"
    );
    assert!(!hers.contains("kettle"));
    assert_says!(
        answer(&ana.ask(&tool(json!({ "action": "read", "path": "context/prices.md" }))).await),
        "kettle"
    );

    let copies = her
        .call("GetEffectiveResource", json!({ "app": "shop", "path": "instructions/tone.md" }))
        .await;
    let copies = copies["resources"].as_array().unwrap();
    assert_eq!(
        column(copies, "/layer"),
        ["LAYER_PERSONAL", "LAYER_SHARED", "LAYER_APP", "LAYER_WORKSPACE"]
    );
    assert_eq!(column(copies, "/standing")[..2], ["in every prompt", "hidden by the personal one"]);
    let told =
        ben.ask(&tool(json!({ "action": "effective", "path": "instructions/tone.md" }))).await;
    assert_says!(answer(&told), "(app, 16 bytes): hidden by the shared one");
    let listed = her.list("ListResources", json!({ "app": "shop" })).await;
    assert_eq!(
        column(&listed, "/path")[3..],
        ["context/prices.md", "instructions/law.md", "instructions/tone.md"]
    );

    // The command's parts are the very prompt that the model was sent.
    let task = ana.ask("hello").await;
    let sent = fake.last();
    her.call("DeleteResource", json!({ "path": "AGENTS.md" })).await;
    let parts = her.call("GetPrompt", json!({ "taskId": task["id"] })).await;
    let parts = parts["parts"].as_array().unwrap();
    let (names, texts) = (column(parts, "/name"), column(parts, "/text"));
    let first_tool = names.iter().position(|name| name.starts_with("tool ")).unwrap();
    assert_eq!(texts[..first_tool].join("\n\n"), sent.instructions);
    assert_eq!(
        (names.len() - first_tool - 1, texts.last().unwrap().as_str()),
        (sent.tools.len(), "Person: hello")
    );
    assert!(parts.iter().zip(&texts).all(|(part, text)| part["sizeBytes"] == text.len()));
    assert!(!prompt(&ana, &fake).await.contains("Rule of Ana."));
}

async fn versions_are_kept_and_can_be_restored(engine: Engine) {
    let site = Site::with_fake(engine, &Fake::start()).await;
    let server = site.serve().await;
    let (her, note) = (server.own(ANA).await, json!({ "path": "memory/plan.md" }));
    her.store("PERSONAL", "memory/plan.md", "\u{feff}one\r\n\0").await;
    her.store("PERSONAL", "./Memory/plan.md", "two").await;
    her.call("DeleteResource", note.clone()).await;
    assert_says!(her.refusal("GetResource", note.clone()).await, "NOT_FOUND");
    assert_says!(
        her.refusal("RestoreResource", merged(note.clone(), json!({ "version": 3 }))).await,
        "no version 3 with a text"
    );
    assert_eq!(
        her.call("RestoreResource", merged(note.clone(), json!({ "version": 1 }))).await["version"],
        4
    );
    assert_eq!(her.call("GetResource", note.clone()).await["content"], "one\n\0");
    assert_eq!(
        her.call("GetResource", merged(note.clone(), json!({ "version": 2 }))).await["content"],
        "two"
    );
    let versions = her.list("ListResourceVersions", note.clone()).await;
    assert_eq!(
        Vec::from_iter(versions.iter().map(|version| &version["deleted"])),
        [false, true, false, false]
    );
    assert_says!(
        server.own(BEN).await.refusal("ListResourceVersions", note.clone()).await,
        "NOT_FOUND"
    );
    for n in 0..50 {
        her.store("PERSONAL", "memory/plan.md", &n.to_string()).await;
    }
    assert_eq!(her.list("ListResourceVersions", note).await.len(), 50);
    assert_eq!(
        server.admin.audit(json!({ "operation": "resource.restore" })).await,
        [format!("{ANA} [] resource.restore memory/plan.md OK")]
    );
}

async fn what_is_shared_with_someone_is_offered_and_gives_no_orders(engine: Engine) {
    let fake = Fake::start();
    let site = Site::with_refund(engine, &fake).await;
    site.write("skills/refund/SKILL.md", skill("the real refund"));
    let server = site.serve().await;
    let (her, ben, cai) =
        (server.own(ANA).await, server.member(BEN), server.member("cai@example.com"));
    for (path, text) in [
        ("skills/triage/SKILL.md", skill("her triage")),
        ("skills/triage/references/steps.md", "Her steps.".to_owned()),
        ("skills/refund/SKILL.md", skill("her refund")),
        ("AGENTS.md", "Her orders.".to_owned()),
        ("agents/here.md", "---\ndelegate-default: true\n---\nHer sub-agent.".to_owned()),
    ] {
        her.store("PERSONAL", path, &text).await;
    }
    let share = |path: &str| json!({ "path": path, "party": "group:finance" });
    for path in ["skills/triage", "skills/refund/SKILL.md", "AGENTS.md", "agents/here.md"] {
        assert_eq!(
            her.call("ShareResource", share(path)).await["sharedWith"],
            json!(["group:finance"])
        );
    }
    let his = prompt(&ben, &fake).await;
    assert_says!(his, "triage: Shared by ana@example.com", "her triage", "the real refund");
    assert!(!his.contains("her refund") && !his.contains("Her orders."));
    let steps = tool(json!({ "action": "read", "path": "skills/triage/references/steps.md" }));
    assert_says!(answer(&ben.ask(&steps).await), "ana@example.com has shared it", "Her steps.");
    assert_eq!(answer(&ben.ask("@here hello").await), "echo: @here hello");
    assert_says!(fake.last().body["tools"], "here: Shared by ana@example.com");
    assert_says!(answer(&cai.ask(&steps).await), "There is no resource");

    her.call("ShareResource", json!({ "path": "skills/triage", "party": "Cai@example.com" })).await;
    her.call("ShareResource", merged(share("skills/triage"), json!({ "revoke": true }))).await;
    assert_says!(answer(&cai.ask(&steps).await), "Her steps.");
    assert!(!prompt(&ben, &fake).await.contains("triage"));
    for party in ["group:finanse", "nobody@example.com"] {
        assert_says!(
            her.refusal("ShareResource", json!({ "path": "AGENTS.md", "party": party })).await,
            "NOT_FOUND"
        );
    }
    // A path that is used again is not shared again.
    her.call("DeleteResource", json!({ "path": "AGENTS.md" })).await;
    her.store("PERSONAL", "AGENTS.md", "Private now.").await;
    assert_eq!(
        her.call("GetResource", json!({ "path": "AGENTS.md" })).await["sharedWith"],
        json!([])
    );
}

async fn appends_from_many_turns_are_all_kept(engine: Engine) {
    let fake = Fake::start();
    let site = Site::with_fake(engine, &fake).await;
    let server = site.serve().await;
    let (ana, facts) = (
        server.member(ANA),
        Vec::from_iter((0..12).map(|n| format!("Fact {n:02} {}", "é".repeat(500)))),
    );
    futures::future::join_all(
        facts
            .iter()
            .map(async |fact| assert_says!(answer(&ana.ask(&remember(fact)).await), "is saved")),
    )
    .await;
    let memory = server.own(ANA).await.call("GetResource", json!({ "path": "MEMORY.md" })).await;
    let mut lines = Vec::from_iter(memory["content"].as_str().unwrap().lines());
    let prompt = prompt(&ana, &fake).await;
    assert_says!(prompt, "bytes are left out", lines[11]);
    assert_eq!(prompt.matches("Fact ").count(), 8);
    lines.sort_unstable();
    assert_eq!(lines, facts);
}

async fn a_tree_keeps_its_prompt_while_it_changes_memory(engine: Engine) {
    let fake = Fake::start();
    let site = Site::with_fake(engine, &fake).await;
    let server = site.serve().await;
    let ana = server.member(ANA);
    ana.ask(&remember("Old fact.")).await;
    let from = fake.record().seen.len();
    ana.ask(&format!("ask shop {}", remember("New fact."))).await;
    let seen = fake.record().seen[from..].to_vec();
    assert_eq!(seen[0].instructions, seen[3].instructions);
    assert_says!(seen[3].instructions, "Old fact.");
    assert_says!(prompt(&ana, &fake).await, "Old fact.\nNew fact.");
}

async fn a_search_finds_only_ones_own_memory_and_conversations(engine: Engine) {
    let fake = Fake::start();
    let site = Site::with_fake(engine, &fake).await;
    let server = site.serve().await;
    let (ana, ben) = (server.member(ANA), server.member(BEN));
    server
        .own(ANA)
        .await
        .store("PERSONAL", "memory/trips.md", "Likes tea.\nFlies to Zürich in May.")
        .await;
    ana.app("shop").ask("Book the hotel in ZÜRICH, number 4711").await;
    ana.ask("Something else").await;
    ben.ask("My hotel in Zürich is 9999").await;
    let found = ana.ask(&tool(json!({ "action": "search", "query": "zürich hotels" }))).await;
    let found: Value = serde_json::from_str(answer(&found)).unwrap();
    assert_eq!(found[0].as_array().unwrap().len(), 2, "{found}");
    assert_says!(found[0][0], "4711", "shop");
    assert_eq!(
        found[0][1],
        json!({ "path": "memory/trips.md", "text": "Flies to Zürich in May." })
    );
}

#[tokio::test]
async fn a_model_changes_what_is_shared_only_with_an_admins_approval() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    let server = site.serve().await;
    let ana = server.approver(ANA).await;
    let admin = server
        .with_token(Some(&server.admin.token("", "ops@example.com", "ADMIN", &["approve"]).await));
    let task = ana
        .ask(&tool(
            json!({ "action": "append", "path": "LEARNINGS.md", "content": "DHL is slow." }),
        ))
        .await;
    let approval = &waits(&task, "approval")[0];
    assert_eq!(
        (&approval["input"]["scope"], &approval["input"]["content"]),
        (&json!("shared"), &json!("DHL is slow."))
    );
    assert_eq!(ana.decide(approval, "approve").await.0, 403);
    assert_eq!(site.count("resource").await, 0);
    assert_eq!(admin.decide(approval, "approve").await.0, 200);
    assert_says!(answer(&ana.ended(&task["id"]).await), "is saved");
    assert_says!(prompt(&server.member(BEN), &fake).await, "DHL is slow.");
    let write = json!({ "path": "LEARNINGS.md", "layer": "LAYER_SHARED", "content": "x" });
    assert_says!(server.own(ANA).await.refusal("WriteResource", write).await, "role `admin`");

    let task = admin.ask(&tool(json!({ "action": "delete", "path": "LEARNINGS.md" }))).await;
    server
        .admin
        .call("UpdateMember", json!({ "subject": "ops@example.com", "role": "MEMBER" }))
        .await;
    admin.decide(&waits(&task, "approval")[0], "approve").await;
    assert_says!(answer(&admin.ended(&task["id"]).await), "no longer an admin");
}

#[tokio::test]
async fn a_resource_that_cannot_be_stored_is_refused_with_the_cause() {
    let fake = Fake::start();
    let mut site = Site::with_fake(Engine::Embedded, &fake).await;
    site.configure("openai-compatible", "", "limits: { storedResources: 6 }");
    let server = site.serve().await;
    let (her, ana) = (server.own(ANA).await, server.member(ANA));
    for path in [
        "../dispatchd.yaml",
        "/etc/hostname",
        "skills/../../x",
        "a\\..\\b",
        "a//b",
        "a/\0",
        &"a".repeat(300),
    ] {
        assert_says!(
            answer(&ana.ask(&tool(json!({ "action": "read", "path": path }))).await),
            "is not a resource's path"
        );
        assert_says!(
            her.refusal("WriteResource", json!({ "path": path })).await,
            "is not a resource's path"
        );
    }
    let job = |keys: &str| format!("---\n{keys}\n---\nDo it.");
    for (path, content, cause) in [
        ("skills/a/SKILL.md", "---\nname: a\n---\n".to_owned(), "has no description"),
        ("skills/a.md", skill("flat"), "skills/NAME/SKILL.md"),
        ("agents/a.md", job("model: gpt"), "agents/a.md:2: unknown model `gpt`"),
        ("agents/a.md", job("tools: [chrage]"), "Did you mean `charge`?"),
        ("instructions/a.md", "x".repeat(40_000), "may be 32768 bytes"),
        (
            "jobs/a.md",
            job("schedule: '@daily'\nrunAs: ops@example.com"),
            "jobs/a.md:3: `runAs` cannot be given here",
        ),
        ("jobs/a.md", job("schedule: '@daily'\ncommand: [ls]"), "unknown key `command`"),
        ("jobs/a.md", job("schedule: '* * * * * *'"), "has no seconds"),
        ("jobs/a.md", job("schedule: 2020-01-01 09:00"), "has passed"),
        ("jobs/a.md", job("schedule: '@daily'\napp: shpo"), "Did you mean `shop`?"),
        ("jobs/a.md", job("schedule: '@daily'\ndeliverTo: slack:C999"), "is neither"),
        (
            "jobs/a.md",
            job("schedule: '@daily'\nenabled: false\nonFailure: slack:C999"),
            "is neither",
        ),
        (
            "jobs/a.md",
            job("event: a\ncondition: event.all(a, a in event)"),
            "too much for a stored job",
        ),
        (
            "jobs/a.md",
            job("event: a\ncondition: name.matches('a{999}')"),
            "too much for a stored job",
        ),
        ("skills/a/SKILL.md", skill(&"x".repeat(9000)), "front matter"),
    ] {
        assert_says!(
            her.refusal("WriteResource", json!({ "path": path, "content": content })).await,
            cause
        );
    }
    let write = |path: String, bytes| json!({ "path": path, "content": "x".repeat(bytes) });
    for n in 0..4 {
        her.call("WriteResource", write(format!("instructions/{n}.md"), 30_000)).await;
    }
    assert_says!(
        her.refusal("WriteResource", write("AGENTS.md".into(), 30_000)).await,
        "to every prompt"
    );
    for path in ["a", "b", "b"] {
        her.call("WriteResource", write(path.into(), 1)).await;
    }
    assert_says!(
        her.refusal("WriteResource", write("c".into(), 1)).await,
        "limits.storedResources"
    );
}

#[tokio::test]
async fn a_persons_own_sub_agent_needs_no_file() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    let server = site.serve().await;
    let profile = "---\ndescription: Only reads.\ntools: [slow-read]\n---\nBe her reader.";
    server.own(ANA).await.store("PERSONAL", "agents/reader.md", profile).await;
    let task = server.member(ANA).app("shop").ask("spawn reader call charge").await;
    assert_says!(answer(&task), "There is no tool named \"charge\"");
    let sub_agent = fake.record().seen[1].clone();
    assert_says!(sub_agent.instructions, "Be her reader.");
    assert_eq!(sub_agent.tools, ["slow-read", "read-more"]);
    assert_says!(
        answer(&server.member(BEN).app("shop").ask("spawn reader hi").await),
        "no kind of sub-agent"
    );
}

#[tokio::test]
async fn a_skill_for_another_agent_loads_unchanged_and_is_read_on_demand() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    let foreign = "\u{feff}---\r\nname: PDF Tools\r\ndescription: Use when: a PDF comes\r\nargument-hint: [file] [page]\r\n\
                   allowed-tools: Bash(git:*) Read\r\nlicense: MIT\r\nmetadata:\r\n  version: 1.0\r\n---\r\nSee references/forms.md.";
    site.write(".agents/skills/pdf/SKILL.md", foreign)
        .write(".agents/skills/pdf/references/forms.md", "Fill each field.")
        .write(".agents/skills/pdf/assets/font.ttf", [0xff, 0xfe, 0])
        .write(
            "skills/deploy/skill.md",
            "---\ndescription: >\n  Ships\n  it\ndisable-model-invocation: true\n---\nPush.",
        );
    std::os::unix::fs::symlink(site.path("dispatchd.yaml"), site.path(".agents/skills/pdf/config"))
        .unwrap();
    assert_says!(
        site.run(&["check"]).await.exits(0).stdout,
        "pdf/config:1: warning: the link leads out"
    );
    let server = site.serve().await;
    let listed = prompt(&server.app("shop"), &fake).await;
    assert_says!(listed, "- pdf: Use when: a PDF comes");
    assert!(!listed.contains("forms.md") && !listed.contains("deploy"));
    for (path, given) in [
        ("SKILL.md", "See references/forms.md."),
        ("references/forms.md", "Fill each field."),
        ("assets/font.ttf", "not UTF-8"),
        ("config", "There is no resource"),
    ] {
        assert_says!(
            answer(
                &server
                    .ask(&tool(json!({ "action": "read", "path": format!("skills/pdf/{path}") })))
                    .await
            ),
            given
        );
    }
    assert_says!(answer(&server.ask("/deploy now").await), "Push.");
    assert_eq!(answer(&server.ask("/usr/bin is full").await), "echo: /usr/bin is full");
}

on_transports!(a_slash_runs_a_skill_in_whichever_app_has_it => [slack: SlackSocket, telegram: TelegramPolling]);

async fn a_slash_runs_a_skill_in_whichever_app_has_it(transport: Transport) {
    let (bot, fake) = (platform::Platform::start(transport), Fake::start());
    let site = Stage::site(Engine::Embedded, &bot, &fake, ("", "")).await;
    site.write("apps/shop/skills/late-order/SKILL.md", skill("a late order"));
    let stage = Stage::open(site, bot, fake).await;
    stage
        .bot
        .mention(Ana, if transport.is_slack() { "/late-order 1042" } else { "/late_order 1042" });
    assert_says!(stage.settled(stage.bot.group()).await.concat(), "The body of a late order");
    let first = stage.fake.record().seen[0].clone();
    assert_says!(first.instructions, "Be shop.");
    assert_says!(first.asked[0], "1042");
}
