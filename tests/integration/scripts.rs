//! Script actions.

use serde_json::json;

use crate::support::*;

async fn a_script_uses_its_context(engine: Engine) {
    let fake = Fake::start();
    let mut site = Site::with_fake(engine, &fake).await;
    let network = format!(
        "network: {{ allow: [{{ host: '{}', headers: {{ X-Key: '${{keys.PAY}}' }} }}] }}",
        fake.url
    );
    let body = format!(
        "const reply = await ctx.fetch('{}/tool/echo/a', {{ query: {{ q: ['a&b', 2], none: null }}, body: {{ n: input.n }} }});
        const {{ query, body, headers }} = await reply.json();
        await ctx.sql('INSERT INTO notes VALUES (:text, :user_email)', {{ text: \"it's\" }});
        const [rows, charged] = await Promise.all([ctx.sql('SELECT * FROM notes'), ctx.action('charge')]);
        console.log('noted', rows.length);
        return {{ ok: reply.ok, query, body, key: headers['x-key'], rows, charged, who: ctx.user.email }};",
        fake.url
    );
    site.allow(&fake.url)
        .write("apps/shop/migrations/1_notes.sql", "CREATE TABLE notes (text TEXT, who TEXT);")
        .script("all", &format!("input: {{ n: integer }}\n{network}"), &body);
    let server = site.serve().await;
    server.admin.grant("PAY", "pay-secret-value", &fake.url).await;

    let result = json!({
        "ok": true, "query": "q=a%26b&q=2", "body": r#"{"n":7}"#, "key": "****************", "charged": "done",
        "rows": [{ "text": "it's", "who": "ana@example.com" }], "who": "ana@example.com",
    });
    assert_eq!(
        server.member("ana@example.com").app("shop").call("all", json!({ "n": 7 })).await,
        (200, result)
    );
    assert_eq!(fake.record().tool_requests[0]["headers"]["x-key"], "pay-secret-value");
    assert_says!(server.log(), "noted 1");
    assert_says!(
        server.admin.audit(json!({ "operation": "action.call" })).await.join("\n"),
        "ana@example.com [] action.call shop/charge OK"
    );
}

#[tokio::test]
async fn a_failure_names_the_file_and_the_line() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    site.script("throws", "", "const a = null;\nreturn a.b;").script(
        "asks",
        "",
        "\n\nawait ctx.action('none');",
    );
    let fails = async |action: &str| site.run(&["action", action]).await.exits(1).stderr;
    assert_says!(fails("shop/throws").await, "TypeError", "apps/shop/actions/throws.js:3");
    assert_says!(
        fails("shop/asks").await,
        "no action named \"none\"",
        "apps/shop/actions/asks.js:4"
    );

    site.write(
        "apps/shop/actions/throws.js",
        "\u{feff}// As Notepad saves it.\r\nexport default () => `a\r\nb`;\r\n",
    );
    assert_eq!(site.run(&["action", "shop/throws", "--json"]).await.exits(0).json(), "a\nb");

    site.script("throws", "", "\nreturn (;")
        .action("gone", "script: gone.js")
        .action("away", "script: ../../a.js");
    site.write("apps/shop/actions/asks.js", "import fs from 'node:fs';\nexport default () => fs;");
    assert_says!(
        site.run(&["check"]).await.exits(1).stdout,
        "throws.js:3: error: SyntaxError",
        "asks.js:1: error",
        "gone.js",
        "does not name a JavaScript file"
    );
}

#[tokio::test]
async fn a_script_is_held_to_its_limits() {
    let fake = Fake::start();
    let site = Site::with_tools(
        Engine::Embedded,
        &fake,
        "",
        "limits: { scriptTime: 1s, scriptMemory: 8MiB }",
    )
    .await;
    let cases = [
        ("for (;;) try { for (;;); } catch {}", "limits.scriptTime"),
        ("for (;;) await null;", "limits.scriptTime"),
        ("const all = []; for (;;) all.push('x'.repeat(100000));", "limits.scriptMemory"),
        ("const down = () => down() + 1; down();", "stack"),
        ("await new Promise(() => {});", "nothing will settle"),
        ("await ctx.sleep(1e9);", "2s"),
        ("let a = {}; for (let n = 0; n < 100; n++) a = { a }; return a;", "nested"),
        ("const a = {}; a.a = a; return a;", "circular"),
    ];
    for (n, (body, _)) in cases.iter().enumerate() {
        site.script(
            &format!("s{n}"),
            if body.contains("sleep") { "timeout: 2s" } else { "" },
            body,
        );
    }
    let server = site.serve().await;
    let shop = &server.app("shop");
    let check = async |(n, (_, cause)): (usize, (&str, &str))| {
        assert_says!(shop.call(&format!("s{n}"), json!({})).await.1, cause)
    };
    futures::future::join_all(cases.into_iter().enumerate().map(check)).await;
    assert_eq!(shop.call("charge", json!({})).await.0, 200);
}

#[tokio::test]
async fn a_script_has_no_more_rights_than_its_caller_and_its_file_give_it() {
    let fake = Fake::start();
    let site = Site::with_refund(Engine::Embedded, &fake).await;
    site.action("theirs", "allow: [group:finance]\ncommand: [echo]")
        .write("apps/shop/migrations/1_a.sql", "CREATE TABLE a (n INTEGER);");
    let fetch = format!("await ctx.fetch('{}/tool/ok/fetched');", fake.url);
    let cases = [
        ("", "await ctx.action('refund');", "needs approval"),
        ("", "await ctx.action('theirs');", "may not"),
        ("", "await ctx.action('s2');", "8 deep"),
        ("readOnly: true", "await ctx.action('charge');", "is not readOnly"),
        ("readOnly: true", "await ctx.sql('INSERT INTO a VALUES (1)');", "readonly"),
        ("readOnly: true", "await ctx.sandbox.run('true');", "can only read"),
        ("", "[1].forEach(async () => ctx.action('none'));", "no action named"),
        ("", "await ctx.sandbox.setNetworkPolicy({ allow: 'a/b' });", "is not a host"),
        ("", "return new Uint8Array(1);", "bytes cannot"),
        ("", &fetch, "egress.allowPrivate"),
        ("network: deny", &fetch, "It allows no host"),
        (
            "",
            "throw Error([typeof require, typeof process, typeof fetch, typeof std]);",
            "undefined,undefined,undefined,undefined",
        ),
    ];
    for (n, (keys, body, _)) in cases.iter().enumerate() {
        site.script(&format!("s{n}"), keys, body);
    }
    let server = site.serve().await;
    for (n, (.., cause)) in cases.iter().enumerate() {
        assert_says!(
            server.member("ana@example.com").app("shop").call(&format!("s{n}"), json!({})).await.1,
            cause
        );
    }
    assert_says!(answer(&server.app("shop").ask("call s2").await), "8 deep");
    assert!(fake.record().tool_requests.is_empty());
}

#[tokio::test]
#[ignore = "needs bubblewrap: use tests/run"]
async fn a_script_shares_the_conversations_sandbox_and_a_direct_call_has_its_own() {
    let fake = Fake::start();
    let site = Site::with_tools(Engine::Embedded, &fake, "tools: [sandbox]", "").await;
    site.script(
        "list",
        "",
        "await ctx.sandbox.write('by-script', 'a'); return ctx.sandbox.run('echo *; exit 3');",
    );
    let server = site.serve().await;
    let talk = server.talk();
    talk.bash("touch by-model").await;
    assert_eq!(
        talk.call("list", json!({})).await,
        r#"{"status":3,"output":"by-model by-script\n"}"#
    );
    assert_eq!(server.app("shop").call("list", json!({})).await.1["output"], "by-script\n");
    assert_eq!(site.count("sandbox").await, 1);
}

on_both_engines!(a_script_uses_its_context);
