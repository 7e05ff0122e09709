//! Other people's A2A clients against us, and our client against their servers.

use serde_json::{Value, json};

use crate::support::{stub::*, *};

const INTERFACES: [&str; 6] =
    ["JSONRPC 1.0", "HTTP+JSON 1.0", "GRPC 1.0", "JSONRPC 0.3", "HTTP+JSON 0.3", "GRPC 0.3"];
const CARDS: [&str; 6] = ["jsonrpc-10", "rest-10", "grpc-10", "jsonrpc-03", "rest-03", "grpc-03"];

fn furnish(site: &Site) -> &Site {
    site.action("find", "readOnly: true\ninput: { n: integer, tags: 'string[]?' }\noutputSchema: { type: object }\ncommand: [cat]");
    site.report().refund("needsApproval: true")
}

async fn a_client_passes_on_each_interface(path: &str) {
    let (fake, webhook) = (Fake::start(), Stub::start(|_| ok(json!({}))));
    let mut site = Site::with_fake(Engine::Embedded, &fake).await;
    site.allow(&webhook.url).set("DISPATCHD_CARD_KEY", &signing_key());
    let server = furnish(&site).serve().await;
    let ran = site.client(path, &[&server.url, ADMIN_TOKEN, &webhook.url]).output().await.unwrap();
    assert_eq!(Vec::from_iter(Ran::from(ran).exits(0).stdout.lines()), INTERFACES);

    let pushes = webhook.sees(INTERFACES.len(), at("/kept")).await;
    for interface in INTERFACES {
        let push = pushes
            .iter()
            .find(|push| push["headers"]["x-a2a-notification-token"] == interface)
            .unwrap();
        assert_eq!(push["headers"]["authorization"], "Bearer for-the-webhook");
        match interface.ends_with("1.0") {
            true => assert_eq!(state(&push["body"]["task"]), "CANCELED"),
            false => assert_eq!(
                (&push["body"]["kind"], &push["body"]["status"]["state"]),
                (&json!("task"), &json!("canceled"))
            ),
        }
    }
    assert_eq!(webhook.seen(|_| true).len(), INTERFACES.len());
}

#[tokio::test]
#[ignore = "needs Python with a2a-sdk: use tests/run"]
async fn the_official_python_client_works() {
    a_client_passes_on_each_interface("tests/clients/official_sdk.py").await;
}

#[tokio::test]
#[ignore = "needs Node with @a2a-js/sdk: use tests/run"]
async fn the_official_javascript_client_works() {
    a_client_passes_on_each_interface("tests/clients/official_sdk.js").await;
}

#[tokio::test]
#[ignore = "needs Node with @agent-native/core: use tests/run"]
async fn the_agent_native_client_works() {
    let fake = Fake::start();
    let site = Site::with_fake(Engine::Embedded, &fake).await;
    let server = furnish(&site).serve().await;
    let mut node = site.client(
        "tests/clients/agent_native.js",
        &[&setting("DISPATCHD_TEST_AGENT_NATIVE"), &server.url],
    );
    Ran::from(node.output().await.unwrap()).exits(0);
    assert_eq!(fake.runs("refund"), 0);
    for (table, column) in [("task", "request"), ("journal", "entry")] {
        assert_eq!(
            site.count(&format!("{table} WHERE {column} LIKE '%a-live-credential%'")).await,
            0
        );
    }
    assert!(!server.log().contains("a-live-credential"));
}

async fn our_client_completes_tasks_on(path: &str) {
    let fake = Fake::start();
    let mut site = Site::with_fake(Engine::Embedded, &fake).await;
    let mut depot = site
        .client(path, &[])
        .stderr(std::fs::File::create(site.path(".depot.log")).unwrap())
        .spawn()
        .unwrap();
    let mut printed = lines_of(&mut depot);
    let origins = printed.next_line().await.unwrap().unwrap();
    let (url, grpc) = origins.split_once(' ').unwrap();
    for card in CARDS {
        site.connection(card, &format!("a2a: {{ url: '{url}/{card}' }}"));
    }
    let front = proxy::Front::new().await;
    let server =
        front.lead_to(site.allow(grpc).set("DISPATCHD_PUBLIC_URL", &front.url).serve().await);

    let each = |text: &str| CARDS.map(|card| format!("ask {card} {text}")).join("\n");
    let pushed = server.begin(message(&each("pushed"))).await;
    for card in CARDS {
        let ask = async |text: &str| server.ask(&format!("ask {card} {text}")).await;
        assert_eq!(answer(&ask("hi").await), "[got hi]", "{card}");
        assert_eq!(answer(&ask("briefly").await), "[only a message]", "{card}");
        assert_says!(
            answer(&ask("fail").await),
            format!("The remote agent {card} failed: Out of stock.")
        );
        let asked = ask("question").await;
        assert_eq!(waits(&asked, "question")[0]["question"], "Which?", "{card}");
        assert_eq!(answer(&server.send(message_to(&asked, "red")).await), "[got red]", "{card}");

        let forever = server.begin(message(&format!("ask {card} forever"))).await;
        let is_sent =
            format!("task WHERE root_id = '{}' AND recall IS NOT NULL", forever.as_str().unwrap());
        until("the remote task is known", async || site.count(&is_sent).await == 1).await;
        assert_eq!(state(&server.rpc("CancelTask", json!({ "id": forever })).await), "CANCELED");
        assert_eq!(printed.next_line().await.unwrap().unwrap(), "canceled", "{card}");

        assert_eq!(
            site.run(&["invoke", &format!("{url}/{card}"), "hi"]).await.exits(0).stdout,
            "got hi\n"
        );
    }
    assert_says!(fake.last().body, "Knows the stock. Its skills: Count (Counts crates.).");
    assert_eq!(answer(&server.ended(&pushed).await).matches("got pushed").count(), CARDS.len());
}

#[tokio::test]
#[ignore = "needs Python with a2a-sdk: use tests/run"]
async fn our_client_works_on_the_official_python_server() {
    our_client_completes_tasks_on("tests/clients/official_server.py").await;
}

#[tokio::test]
#[ignore = "needs Node with @a2a-js/sdk: use tests/run"]
async fn our_client_works_on_the_official_javascript_server() {
    our_client_completes_tasks_on("tests/clients/official_server.js").await;
}

#[tokio::test]
#[ignore = "needs NATS, and Python with nats-py: use tests/run"]
async fn the_example_agent_joins_over_nats_and_answers_through_dispatch() {
    let mut site = Site::empty();
    site.set("NATS_URL", &setting("DISPATCHD_TEST_NATS"));
    for file in ["dispatchd.yaml", "scripted.yaml", "connections/counter.yaml"] {
        let text =
            std::fs::read_to_string(repository().join("examples/nats-agent").join(file)).unwrap();
        site.write(
            file,
            if file == "dispatchd.yaml" { format!("name: {}\n{text}", site.name) } else { text },
        );
    }
    let server = site.serve().await;
    let ask = async || -> Value { server.member("ana@example.com").ask("one two three").await };
    assert_says!(
        answer(&ask().await),
        "The remote agent counter could not be used: nobody listens on the NATS subject"
    );

    let mut agent = site.client("examples/nats-agent/agent.py", &[&site.name]).spawn().unwrap();
    assert_says!(lines_of(&mut agent).next_line().await.unwrap().unwrap(), "Listening");
    assert_says!(answer(&ask().await), "That is 3 words, ana@example.com.");
    agent.kill().await.unwrap();

    let nats = nats().await;
    let mut requests =
        nats.subscribe(format!("dispatchd.{}.agents.counter", site.name)).await.unwrap();
    nats.flush().await.unwrap();
    let impostor = async {
        let request = futures::StreamExt::next(&mut requests).await.unwrap();
        nats.publish(request.reply.unwrap(), r#"{"result": {"name": "counter"}}"#.into())
            .await
            .unwrap();
    };
    assert_says!(
        answer(&tokio::join!(ask(), impostor).0),
        "not signed with this server's A2A_SECRET"
    );
}
