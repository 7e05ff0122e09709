//! `chatUI`, wherever there is no page to draw it on.

use serde_json::json;

use crate::support::{
    platform::{Person, Transport},
    *,
};

const TEXT: &str =
    "Units\n\nItem     In stock\nKettle   4  █████\nFilters  16  ████████████████████";

fn furnish(site: &Site) -> &Site {
    site.write(
        "apps/shop/stock.json",
        json!([{ "item": "Kettle", "inStock": 4 }, { "item": "Filters", "inStock": "16" }])
            .to_string(),
    );
    site.action("stock", "readOnly: true\nchatUI: { renderer: data-chart, title: Units }\ncommand: [cat, stock.json]")
}

fn words(text: &str) -> String {
    Vec::from_iter(text.split_whitespace()).join(" ")
}

#[tokio::test]
async fn a_delegated_chart_comes_with_the_answer_as_text_and_as_data() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    let printed =
        furnish(&site).run(&["invoke", "dispatch", "ask shop call stock {}"]).await.exits(0);
    assert_says!(words(&printed.stdout), words(TEXT));
    assert!(!printed.stderr.contains("The file"));

    let server = site.serve().await;
    let artifact = server.ask("ask shop call stock {}").await["artifacts"][1].take();
    assert_eq!(words(artifact["parts"][0]["text"].as_str().unwrap()), words(TEXT));
    assert_eq!(
        artifact["metadata"]["widget"]["chart"]["series"],
        json!([{ "label": "In stock", "values": [4.0, 16.0] }])
    );
    assert_eq!(
        server.app("shop").call("stock", json!({})).await.1[0],
        json!({ "item": "Kettle", "inStock": 4 })
    );
}

#[tokio::test]
async fn a_result_in_agent_natives_shape_keeps_its_labels() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    let rows = Vec::from_iter((0..300).map(|n| json!({ "d": n, "hidden": 1, "v": n * 2 })));
    let result = json!({
        "widget": "data-insights", "display": { "title": "Visits" }, "summary": { "allVisits": 12 },
        "table": { "columns": [{ "key": "d", "label": "Day" }], "rows": rows, "totalRows": 900 },
        "chartSeries": { "type": "line", "xKey": "d", "series": [{ "key": "v", "label": "Views" }], "data": rows },
    });
    site.write("apps/shop/a.json", result.to_string())
        .action("visits", "chatUI: { renderer: core.data-insights }\ncommand: [cat, a.json]");
    let artifact =
        site.serve().await.app("shop").ask("call visits {}").await["artifacts"][1].take();
    assert_says!(
        artifact["parts"][0]["text"].as_str().unwrap(),
        "Visits\nAll visits: 12\n\nDay\n0\n",
        "19\n… and 880 more"
    );
    let chart = &artifact["metadata"]["widget"]["chart"];
    assert_eq!(
        (&chart["style"], &chart["series"][0]["label"], chart["labels"].as_array().unwrap().len()),
        (&json!("line"), &json!("Views"), 200)
    );

    let ran =
        site.action("visits", "chatUI: data-tabel\ncommand: [cat]").run(&["check"]).await.exits(1);
    assert_says!(ran.stdout + &ran.stderr, "visits.yaml:2", "data-table");
}

async fn a_chat_gets_its_text(transport: Transport) {
    let (bot, fake) = (platform::Platform::start(transport), Fake::start());
    let site = Stage::site(Engine::Embedded, &bot, &fake, ("", "")).await;
    furnish(&site);
    let stage = Stage::open(site, bot, fake).await;
    stage.bot.tell(Person::Ana, "ask shop call stock {}");
    let chat = stage.bot.direct_chat(Person::Ana);
    stage.bot.shows(&chat, "█").await;
    let texts = stage.settled(&chat).await;
    assert_eq!(
        texts.iter().filter(|text| words(text).contains(&words(TEXT))).count(),
        1,
        "{texts:?}"
    );
}

on_transports!(a_chat_gets_its_text => [slack: SlackSocket, telegram: TelegramPolling]);
