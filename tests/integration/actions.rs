//! One definition on every surface, and the three runners.

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::*;

on_both_engines!(
    sql_gives_rows_and_the_engine_holds_the_limits,
    migrations_apply_on_reload_and_a_bad_one_changes_nothing
);

#[tokio::test]
async fn one_definition_serves_every_surface() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    let input = "input: { n: integer, tags: 'string[]?', loud: { type: boolean, default: false } }";
    site.action("twice", &format!("readOnly: true\n{input}\ncommand: [cat]\nresult: '{{\"n\": result.n * 2, \"given\": input}}'"));
    site.action("hidden", "agentTool: false\ncommand: [echo, 1]");
    let server = site.serve().await;
    let shop = server.app("shop");

    let expected = json!({ "given": { "loud": false, "n": 21, "tags": ["a", "b"] }, "n": 42 });
    assert_eq!(
        answer(&shop.ask(r#"call twice {"n": 21, "tags": ["a", "b"], "loud": null}"#).await),
        format!("[{expected}]")
    );
    assert_eq!(
        shop.call("twice", json!({ "n": 21, "tags": ["a", "b"] })).await,
        (200, expected.clone())
    );
    assert_eq!(shop.get("/actions/twice?n=21&tags=a&tags=b").await, (200, expected.clone()));
    assert_eq!(
        site.run(&["action", "shop/twice", "--n=21", "--input", r#"{"tags": ["a", "b"]}"#])
            .await
            .exits(0)
            .json(),
        expected
    );

    let (card, openapi) =
        (shop.get("/.well-known/agent-card.json").await.1, shop.get("/openapi.json").await.1);
    assert!(
        card["skills"]
            .as_array()
            .unwrap()
            .iter()
            .any(|skill| skill["id"] == "twice" && skill["description"] == "Does twice.")
    );
    assert_eq!(
        openapi["paths"]["/actions/twice"]["post"]["requestBody"]["content"]["application/json"]["schema"]
            ["required"],
        json!(["n"])
    );

    assert!(
        !card.to_string().contains("hidden") && !fake.last().tools.contains(&"hidden".to_owned())
    );
    assert_eq!(shop.call("hidden", json!({})).await, (200, json!(1)));
    assert_eq!(shop.get("/actions/hidden").await.0, 405);
    assert_eq!(shop.call("nothing", json!({})).await.0, 404);
    for (body, cause) in [
        (r#"{"n": "x"}"#, "`n` is not of type"),
        ("", "\\\"n\\\" is a required"),
        ("{", "not valid JSON"),
        ("[]", "JSON object"),
    ] {
        let (status, error) = fetch(shop.request(Method::POST, "/actions/twice").body(body)).await;
        assert_eq!((status, &error["error"]["code"]), (400, &json!("INVALID_INPUT")));
        assert_says!(error, cause);
    }
}

#[tokio::test]
async fn values_in_an_http_request_stay_values() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    let input = "input: { id: string, n: integer?, note: string? }";
    let url =
        "url: '${env.FAKE}/tool/echo/${input.id}/x?fixed=1&id=${input.id}&note=${input.note}'";
    let body = "{ amount: '${input.n}', note: '${input.note}', nested: { who: '${user.email}', list: ['n=${input.n}'] } }";
    site.action("json", &format!("{input}\nhttp: {{ {url}, headers: {{ X-Note: '${{input.note}}', X-Call: '${{call.id}}' }}, json: {body} }}"));
    site.action("form", &format!("{input}\nhttp: {{ {url}, method: put, form: {body} }}"));
    site.action("get", &format!("{input}\nhttp: {{ url: '${{env.FAKE}}/tool/echo' }}"));
    site.action(
        "post",
        &format!("{input}\nhttp: {{ url: '${{env.FAKE}}/tool/echo', method: POST }}"),
    );
    let server = site.serve().await;
    let shop = server.member("ana@example.com").app("shop");

    let hostile = json!({ "id": "../a b?c=d&e#${env.FAKE}", "n": 5 });
    let encoded = "..%2Fa%20b%3Fc%3Dd%26e%23%24%7Benv.FAKE%7D";
    let sent = shop.call("json", hostile.clone()).await.1;
    assert_eq!(
        (&sent["path"], &sent["query"]),
        (&json!(format!("/tool/echo/{encoded}/x")), &json!(format!("fixed=1&id={encoded}")))
    );
    assert_eq!(sent["body"], r#"{"amount":5,"nested":{"who":"ana@example.com","list":["n=5"]}}"#);
    assert!(
        sent["method"] == "POST"
            && sent["headers"]["x-note"].is_null()
            && sent["headers"]["x-call"] == sent["headers"]["idempotency-key"]
    );

    let sent = shop.call("form", hostile).await.1;
    assert_eq!(
        (&sent["method"], &sent["body"]),
        (
            &json!("PUT"),
            &json!("amount=5&nested%5Bwho%5D=ana%40example.com&nested%5Blist%5D%5B0%5D=n%3D5")
        )
    );
    assert_eq!(shop.call("get", json!({ "id": "a&b", "n": 5 })).await.1["query"], "id=a%26b&n=5");
    assert_eq!(
        shop.call("post", json!({ "id": "a", "n": 5 })).await.1["body"],
        r#"{"id":"a","n":5}"#
    );

    for input in [
        json!({ "id": ".." }),
        json!({ "id": "." }),
        json!({ "id": "" }),
        json!({ "id": "a", "note": "x\r\nEvil: 1" }),
    ] {
        assert_eq!(shop.call("json", input).await.0, 400);
    }
    assert_eq!(fake.record().tool_requests.len(), 4);
}

#[tokio::test]
async fn a_credential_is_redacted_and_stays_at_its_origin() {
    const CANARY: &str = "canary-0123456789";
    let (fake, elsewhere) = (Fake::start(), Fake::start());
    let mut site = Site::with_fake(Engine::Embedded, &fake).await;
    site.set("PAYMENTS", CANARY).set("RUST_LOG", "trace");
    let away = format!("redirect?{}/tool/ok", elsewhere.url);
    for (name, path) in
        [("echo", "echo"), ("refuse", "refuse"), ("near", "redirect?/tool/ok"), ("away", &away)]
    {
        site.action(name, &format!("http: {{ url: '${{env.FAKE}}/tool/{path}', headers: {{ Authorization: 'Bearer ${{env.PAYMENTS}}' }} }}"));
    }
    site.action("env", "command: [env]\nenv: { API_TOKEN: '${env.PAYMENTS}' }");
    let server = site.serve().await;

    let task =
        server.app("shop").ask("call echo\ncall refuse\ncall near\ncall away\ncall env").await;
    assert_says!(
        answer(&task),
        "402 Payment Required",
        "| done |",
        "another origin are not followed",
        "API_TOKEN=[redacted]"
    );
    assert_eq!(answer(&task).matches("Bearer [redacted]").count(), 2);
    assert!(
        fake.record()
            .tool_requests
            .iter()
            .all(|request| request["headers"]["authorization"] == format!("Bearer {CANARY}"))
    );
    assert!(elsewhere.record().tool_requests.is_empty());
    assert!(
        !(server.log() + &fake.last().body.to_string()).contains(CANARY)
            && !server.log().contains(fake::KEY)
    );
    assert_eq!(site.count(&format!("journal WHERE entry LIKE '%{CANARY}%'")).await, 0);
}

on_both_engines!(bad_output_is_explained_to_the_model);

async fn bad_output_is_explained_to_the_model(engine: Engine) {
    let fake = Fake::start();
    let mut site = Site::with_fake(engine, &fake).await;
    site.configure("anthropic", "", "limits: { requestBytes: 200 KB, toolResultBytes: 1001 }");
    let http =
        |path: &str, more: &str| format!("http: {{ url: '${{env.FAKE}}/tool/{path}' }}\n{more}");
    let cases = [
        (http("nul", ""), "holds a NUL byte"),
        (http("escaped-nul", ""), "[a\0b]"),
        (http("big", ""), "éé\n[Cut: only the first 1000 of 100000 bytes"),
        (http("hold", "timeout: 100ms"), "timed out after 100ms. Its outcome is unknown"),
        (
            http("ok", "outputSchema: { type: object }"),
            "ran, but its result does not match its `outputSchema`",
        ),
        (http("echo", "result: result.missing"), "ran, but its `result` expression failed"),
        (r"command: [printf, '\377']".to_owned(), "not UTF-8 text"),
        ("command: [yes]".to_owned(), "limits.requestBytes"),
        ("command: [no-such-program]".to_owned(), "no-such-program cannot be started"),
        (
            r#"command: [sh, -c, 'printf "the cause\0" >&2; exit 3']"#.to_owned(),
            "exit status: 3: the cause",
        ),
    ];
    for (n, (definition, _)) in cases.iter().enumerate() {
        site.action(&format!("case{n}"), definition);
    }
    let server = site.serve().await;
    for (n, (_, cause)) in cases.iter().enumerate() {
        assert_says!(answer(&server.app("shop").ask(&format!("call case{n}")).await), cause);
    }
    assert_eq!(
        (
            server.app("shop").call("case0", json!({})).await.0,
            server.app("shop").call("case3", json!({})).await.0
        ),
        (502, 504)
    );
}

#[tokio::test]
async fn a_command_gets_only_what_it_declares_and_dies_with_its_children() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    site.action("env", "command: [env]\nenv: { WHO: '${user.email}', PORT: 80 }");
    site.action("here", "command: [cat, beside.json]")
        .write("apps/shop/beside.json", "\u{feff}{\"found\": true}\r\n");
    site.action(
        "stuck",
        "command: [sh, -c, 'sleep 600 & echo $! > pid.new; mv pid.new pid; wait']",
    );
    let server = site.serve().await;
    let shop = server.app("shop");

    assert_eq!(
        shop.call("env", json!({})).await.1,
        format!("PATH={}\nPORT=80\nWHO=owner", site.env["PATH"])
    );
    assert_eq!(shop.call("here", json!({})).await.1, json!({ "found": true }));

    let id = shop.begin(message("call stuck")).await;
    until("the command is running", async || site.path("apps/shop/pid").exists()).await;
    let pid = std::fs::read_to_string(site.path("apps/shop/pid")).unwrap();
    let is_alive = async || {
        let state = Ran::from(
            site.program("ps", &["-o", "stat=", "-p", pid.trim()]).output().await.unwrap(),
        )
        .stdout;
        !state.is_empty() && !state.starts_with('Z')
    };
    assert!(is_alive().await);
    shop.rpc("CancelTask", json!({ "id": id })).await;
    until("its child is dead", async || !is_alive().await).await;
}

async fn with_table(engine: Engine, fake: &Fake) -> Site {
    let site = Site::with_fake(engine, fake).await;
    let table = "CREATE TABLE items (id INTEGER PRIMARY KEY, name TEXT, price NUMERIC, sold BOOLEAN, day DATE DEFAULT '2026-01-02');";
    site.write("apps/shop/migrations/1_items.sql", table)
        .write("apps/shop/migrations/1_items.down.sql", "DROP TABLE items;");
    site.action("all", "readOnly: true\nsql: SELECT * FROM items ORDER BY id -- oldest first");
    site
}

async fn sql_gives_rows_and_the_engine_holds_the_limits(engine: Engine) {
    let fake = Fake::start();
    let site = with_table(engine, &fake).await;
    let input = "input: { id: integer, name: string?, price: number?, sold: boolean? }";
    let insert = "INSERT INTO items (id, name, price, sold) VALUES (:id, :name, :price, :sold)";
    site.action("add", &format!("{input}\nsql: {insert}"));
    site.action("add-twice", &format!("{input}\nsql: {insert}; {insert}"));
    site.action("sneak", &format!("{input}\nreadOnly: true\nsql: {insert}"));
    site.action("who", "input: { user_email: string }\nsql: \"SELECT :user_email AS email, :org_id AS org, ':org_id;' AS quoted\"");
    site.action("ours", "sql: SELECT * FROM journal")
        .action("ours-in-full", "sql: SELECT * FROM public.journal");
    site.action("twins", "sql: SELECT 1 AS n, 2 AS n");
    site.action("forever", "timeout: 300ms\nsql: WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT max(i) FROM n");
    site.app("other", "").write(
        "apps/other/actions/peek.yaml",
        "description: Peeks.\nsql: SELECT * FROM app_shop.items",
    );
    let server = site.serve().await;
    let shop = server.member("ana@example.com").app("shop");

    assert_eq!(shop.call("add", json!({ "id": 1 })).await, (200, json!({ "changed": 1 })));
    let name = "x'); DROP TABLE items; --";
    shop.call("add", json!({ "id": 2.0, "name": name, "price": 1.5, "sold": true })).await;
    let rows = json!([
        { "id": 1, "name": null, "price": null, "sold": null, "day": "2026-01-02" },
        { "id": 2, "name": name, "price": 1.5, "sold": true, "day": "2026-01-02" },
    ]);
    let who = json!([{ "email": "ana@example.com", "org": "default", "quoted": ":org_id;" }]);
    assert_eq!(shop.call("who", json!({ "user_email": "ben@example.com" })).await.1, who);

    let refusal = async |action: &str, input: Value| {
        shop.call(action, input).await.1["error"]["message"].to_string().to_lowercase()
    };
    assert_says!(refusal("add-twice", json!({ "id": 3 })).await, "unique");
    assert_says!(refusal("sneak", json!({ "id": 4 })).await.replace('-', ""), "readonly");
    assert_says!(refusal("add", json!({ "id": 5, "name": "a\0" })).await, "`name` holds a nul");
    assert_says!(refusal("add", json!({ "id": 1e30 })).await, "`id` is not a 64-bit integer");
    assert_says!(refusal("forever", json!({})).await.replace("timed out", "timeout"), "timeout");
    assert_says!(refusal("twins", json!({})).await, "two columns are named n");
    let wall = if engine == Engine::Embedded { "no such table" } else { "permission denied" };
    assert_says!(refusal("ours", json!({})).await, "journal");
    assert_says!(refusal("ours-in-full", json!({})).await, wall);
    assert_says!(server.app("other").call("peek", json!({})).await.1, wall);

    assert_eq!(shop.call("all", json!({})).await.1, rows);
    assert_eq!(
        shop.call("add", json!({ "id": 6 })).await.0,
        200,
        "the statement that timed out has let go of the database"
    );
}

async fn migrations_apply_on_reload_and_a_bad_one_changes_nothing(engine: Engine) {
    let fake = Fake::start();
    let site = with_table(engine, &fake).await;
    let server = site.serve().await;
    let ids = async || {
        server
            .app("shop")
            .call("all", json!({}))
            .await
            .1
            .as_array()
            .unwrap()
            .iter()
            .map(|row| row["id"].clone())
            .collect::<Value>()
    };

    site.write(
        "apps/shop/migrations/10_more.sql",
        "INSERT INTO items (id) VALUES (1); INSERT INTO nowhere VALUES (1);",
    );
    server.logs("The migration apps/shop/migrations/10_more.sql failed").await;
    assert_eq!(ids().await, json!([]));
    site.write("apps/shop/migrations/10_more.sql", "INSERT INTO items (id)\nVALUES (1);");
    server.logs("reloaded").await;
    assert_eq!(ids().await, json!([1]));

    server.stop(rustix::process::Signal::KILL).await;
    site.write("apps/shop/migrations/10_more.sql", "\u{feff}INSERT INTO items (id)\r\nVALUES (1);");
    assert_eq!(
        site.run(&["action", "shop/all"]).await.exits(0).json().as_array().unwrap().len(),
        1
    );
    site.write("apps/shop/migrations/10_more.sql", "INSERT INTO items (id) VALUES (2);");
    assert_says!(
        site.run(&["action", "shop/all"]).await.exits(1).stderr,
        "10_more.sql was edited after it was applied"
    );
}
