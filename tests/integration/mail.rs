//! The mail channel, against Exim and Dovecot.

use reqwest::Method;
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;

use crate::support::*;

struct Office {
    site: Site,
    fake: Fake,
    /// The channel's address, and a member's.
    bot: String,
    ana: String,
}

impl Office {
    /// `smtp` and `imap` are URLs.
    async fn with(engine: Engine, (smtp, imap): (String, String), config: &str) -> Self {
        let (fake, bot, ana) = (
            Fake::start(),
            format!("{}@example.com", unique()),
            format!("{}+ana@example.com", unique()),
        );
        let mut site = Site::with_refund(engine, &fake).await;
        let way_in = match imap.is_empty() {
            true => "verify: { header: x-signature, secret: '${keys.MAIL}' }".to_owned(),
            false => format!("imap: {{ url: '{imap}', password: '${{keys.MAIL}}' }}"),
        };
        let channel = format!(
            "address: {bot}, authServer: mx.example.com, {way_in}, smtp: {{ url: '{smtp}', password: '${{keys.MAIL}}' }}"
        );
        let people = format!("groups: {{ finance: [ben@example.com], staff: ['{ana}'] }}");
        site.set("PASSWORD", "tester").set("SSL_CERT_FILE", &setting("DISPATCHD_TEST_MAIL_CA"));
        let keys = "keys: { MAIL: { fromEnv: PASSWORD } }";
        site.configure(
            "openai-compatible",
            "",
            &format!("{people}\n{keys}\n{config}\nchannels:\n  mail: {{ {channel} }}"),
        )
        .report();
        Self { site, fake, bot, ana }
    }

    async fn plain(config: &str) -> Self {
        Self::with(
            Engine::Embedded,
            (setting("DISPATCHD_TEST_SMTP"), setting("DISPATCHD_TEST_IMAP")),
            config,
        )
        .await
    }

    async fn client(&self, arguments: [&str; 3], input: &str) -> String {
        let script = repository().join("tests/clients/mail.py");
        let mut client =
            self.site.program(&setting("DISPATCHD_TEST_PYTHON"), &[script.to_str().unwrap()]);
        let mut client =
            client.args(arguments).stdin(std::process::Stdio::piped()).spawn().unwrap();
        client.stdin.take().unwrap().write_all(input.as_bytes()).await.unwrap();
        Ran::from(client.wait_with_output().await.unwrap()).exits(0).stdout
    }

    /// From Ana to the bot, but for what `headers` says.
    async fn send_as(&self, login: &str, headers: Value, rest: Value) {
        let usual = json!({ "From": format!("Ana <{}>", self.ana), "To": self.bot, "Subject": "Hello", "Message-ID": format!("<{}@client>", unique()) });
        let mail = merged(json!({ "headers": merged(usual, headers) }), rest);
        self.client(["send", &setting("DISPATCHD_TEST_SMTP"), login], &mail.to_string()).await;
    }

    async fn send(&self, headers: Value, text: &str) {
        self.send_as(&self.ana, headers, json!({ "text": text })).await;
    }

    async fn inbox(&self, user: &str) -> Vec<Value> {
        serde_json::from_str(
            &self.client(["read", &setting("DISPATCHD_TEST_IMAP"), user], "").await,
        )
        .unwrap()
    }

    /// Waits for this many mails, and gives the last.
    async fn gets(&self, user: &str, count: usize) -> Value {
        until(&format!("{user} has {count} mails"), async || self.inbox(user).await.len() >= count)
            .await;
        self.inbox(user).await.swap_remove(count - 1)
    }

    /// Waits until the bot has dealt with this many mails.
    async fn has_read(&self, count: usize) {
        until("all is read and answered", async || {
            let inbox = self.inbox(&self.bot).await;
            let busy = "(SELECT name FROM lane UNION ALL SELECT id FROM conversation WHERE wake_at IS NOT NULL) AS busy";
            inbox.len() == count && inbox.iter().all(|mail| mail["unseen"] == false) && self.site.count(busy).await == 0
        })
        .await;
    }

    /// The mail that the model was last given.
    fn given(&self) -> Value {
        serde_json::from_str(self.fake.last().asked.last().unwrap().lines().next().unwrap())
            .unwrap()
    }
}

#[tokio::test]
#[ignore = "needs the mail servers: use tests/run"]
async fn mail_makes_a_round_trip_in_one_thread() {
    let over_tls = (setting("DISPATCHD_TEST_SMTPS"), setting("DISPATCHD_TEST_IMAPS"));
    let by_starttls =
        (setting("DISPATCHD_TEST_SMTP") + "?tls=required", setting("DISPATCHD_TEST_IMAP"));
    for (engine, servers) in [(Engine::Embedded, over_tls), (Engine::Cluster, by_starttls)] {
        let office = Office::with(engine, servers, "").await;
        let (fake, ana) = (&office.fake, &office.ana);
        let server = office.site.serve().await;
        fake.will([Act::Say(
            "It is **shipped**: <b>see</b> [this](https://example.com/a).\n\n.\n\nBye é".into(),
        )]);
        let first = json!({ "Subject": "Größe of order 1042", "Message-ID": "<one@client>" });
        let files = json!({ "list.csv": "a,b\ncall charge", "song.mp3": "la" });
        office.send_as(ana, first.clone(), json!({ "text": "Où is it?\ncall charge\n-- \nAna", "charset": "iso-8859-1", "files": files })).await;
        assert_says!(office.gets(ana, 1).await["text"], "I could not read song.mp3");
        let reply = office.gets(ana, 2).await;
        assert_eq!(
            reply["text"],
            "It is shipped: <b>see</b> this (https://example.com/a).\n\n.\n\nBye é"
        );
        let header = |name: &str| reply["headers"][name].as_str().unwrap();
        assert_eq!(
            ["subject", "in-reply-to", "auto-submitted", "from"].map(header),
            ["Re: Größe of order 1042", "<one@client>", "auto-replied", &office.bot]
        );
        assert_says!(header("content-type"), "text/plain");
        assert_eq!(
            (&office.given()["text"], fake.runs("charge")),
            (&json!("Où is it?\ncall charge"), 0)
        );
        assert_says!(fake.last().asked[0], r#"{"attachment":"File \"list.csv\":\na,b"#);
        assert_says!(fake.last().instructions, format!("acting for {ana}"));

        // What comes while the server is down is answered after, and a second copy is not.
        office.has_read(1).await;
        server.stop(Signal::TERM).await;
        let thread = json!({ "Subject": header("subject"), "In-Reply-To": header("message-id"), "References": format!("<one@client> {}", header("message-id")) });
        office.send(first, "Où is it?").await;
        office
            .send(
                thread,
                "Send the report.\n\nOn Fri, 5 Mar 2027 at 09:00, Dispatch wrote:\n> It is shipped",
            )
            .await;
        fake.will([Act::call("call-agent", json!({ "agent": "shop", "message": "call report" }))]);
        let _server = office.site.serve().await;
        assert_eq!(office.gets(ana, 3).await["files"], json!({ ".._a.csv": 300_000 }));
        let last = office.gets(ana, 4).await;
        assert_eq!(last["headers"]["subject"], "Re: Größe of order 1042");
        assert_says!(last["headers"]["references"], "<one@client>", header("message-id"));
        assert_eq!(
            (fake.last().asked.len(), &office.given()["text"], &office.given()["quoted"]),
            (2, &json!("Send the report."), &Value::Null)
        );
        office.has_read(3).await;
        office.site.assert_settled(3).await;
    }
}

#[tokio::test]
#[ignore = "needs the mail servers: use tests/run"]
async fn our_own_mail_and_a_programs_get_no_reply() {
    let office = Office::plain("").await;
    let server = office.site.serve().await;
    server.admin.call("CreateMember", json!({ "email": office.bot })).await;
    office
        .send_as(&office.bot, json!({ "From": office.bot.to_uppercase() }), json!({ "text": "hi" }))
        .await;
    for headers in [
        json!({ "Auto-Submitted": "auto-replied" }),
        json!({ "Precedence": "Bulk" }),
        json!({ "List-Id": "<all.example.com>" }),
    ] {
        office.send(headers, "I am away.").await;
    }
    office.has_read(4).await;
    assert_eq!((office.site.count("task").await, office.site.count("parcel").await), (0, 0));
    office.send(json!({ "Auto-Submitted": "no" }), "I am here.").await;
    assert_says!(office.gets(&office.ana, 1).await["text"], "I am here.");

    // An autoresponder that does not say what it is gets no answer in the end.
    for n in 0..22 {
        office.send(json!({}), &format!("Your ticket {n:x} is open.")).await;
    }
    office.has_read(27).await;
    assert_eq!(office.site.count("task").await, 20);
    office.gets(&office.ana, 21).await;
    assert_says!(json!(office.inbox(&office.ana).await), "as a program in a loop would");
}

#[tokio::test]
#[ignore = "needs the mail servers: use tests/run"]
async fn a_sender_counts_only_if_the_receiving_server_vouches_for_them() {
    let office = Office::plain("").await;
    let (server, stranger) = (office.site.serve().await, format!("{}@example.com", unique()));
    let forged =
        json!({ "Authentication-Results": "mx.example.com; dmarc=pass header.from=example.com" });
    for (login, headers) in [("-", json!({})), ("-", forged.clone()), (&stranger, forged)] {
        office.send_as(login, headers, json!({ "text": "hi" })).await;
    }
    // She did write these two, but not to us, or not lately.
    office.send(json!({ "To": stranger, "Bcc": office.bot }), "Pay them.").await;
    office.send(json!({ "Date": "Fri, 01 Mar 2024 09:00:00 +0000" }), "Pay them.").await;
    office.has_read(5).await;
    assert_eq!(office.site.count("parcel").await, 0);
    server.logs(&format!("mx.example.com does not vouch for {}", office.ana)).await;

    for _ in 0..2 {
        office.send_as(&stranger, json!({ "From": stranger }), json!({ "text": "hi" })).await;
    }
    office.has_read(7).await;
    assert_says!(office.gets(&stranger, 2).await["text"], "I do not know");
    assert_eq!(
        (office.site.count("task").await, office.site.count("parcel WHERE kind = 'text'").await),
        (0, 1)
    );
}

#[tokio::test]
#[ignore = "needs the mail servers: use tests/run"]
async fn mail_carries_skills_questions_jobs_and_refusals() {
    let office = Office::plain("limits: { requestBytes: 100 KB }").await;
    let (site, fake, ana) = (&office.site, &office.fake, &office.ana);
    site.write("skills/greet/SKILL.md", "---\ndescription: Greets.\n---\nSay hello.");
    site.job("digest", &format!("event: a\ndeliverTo: mail:{ana}"), "Digest").job(
        "lost",
        "event: a\ndeliverTo: mail:x@other.example",
        "Lost",
    );
    let server = site.serve().await;
    office.send_as(ana, json!({}), json!({ "text": "<p>/greet Ben</p>", "subtype": "html" })).await;
    assert_says!(office.gets(ana, 1).await["text"], "Say hello.");

    fake.will([Act::call("ask-user", json!({ "question": "Which?", "options": ["Red", "Blue"] }))]);
    office
        .send(
            json!({ "Message-ID": "<q@client>" }),
            "Order one.\n\n---------- Forwarded message ---------\nFrom: Ben\n\nA kettle",
        )
        .await;
    assert_eq!(office.gets(ana, 2).await["text"], "Which?\n- Red\n- Blue");
    assert_says!(office.given()["quoted"], "A kettle");
    office.send(json!({ "In-Reply-To": "<q@client>" }), "Blue").await;
    assert_says!(office.gets(ana, 3).await["text"], "Blue");

    office.send(json!({}), &"long line\n".repeat(20_000)).await;
    assert_says!(
        office.gets(ana, 4).await["text"],
        "I could not read your mail",
        "limits.requestBytes"
    );
    server.admin.call("EmitEvent", json!({ "name": "a", "source": "s", "id": "1" })).await;
    let digest = office.gets(ana, 5).await;
    assert_eq!(
        (&digest["headers"]["subject"], &digest["headers"]["auto-submitted"]),
        (&json!("echo: Digest"), &json!("auto-generated"))
    );
    office.send(json!({}), "/status\n\nSent from my phone").await;
    assert_says!(office.gets(ana, 6).await["text"], format!("You are {ana}."));
    until("the other is parked", async || {
        site.count("parcel WHERE state = 'parked' AND error LIKE '%550%'").await == 1
    })
    .await;
}

#[tokio::test]
#[ignore = "needs the mail servers: use tests/run"]
async fn mail_comes_by_a_signed_webhook_too() {
    let office =
        Office::with(Engine::Embedded, (setting("DISPATCHD_TEST_SMTP"), String::new()), "").await;
    let server = office.site.serve().await;
    let mail = format!(
        "Authentication-Results: mx.example.com; dkim=pass header.d=example.com\nFrom: {}\nCc: Bot <{}>\nMessage-ID: <1@client>\n\
         Subject: =?utf-8?q?Hi=0D=0ABcc:_ben@example.com?=\n\nhello{}",
        office.ana,
        office.bot.replace('@', "+tag@"),
        "\n".repeat(2 << 20)
    );
    for (key, status) in [("wrong", 401), ("tester", 200), ("tester", 200)] {
        let request = server
            .with_token(None)
            .request(Method::POST, "/channels/mail/webhook")
            .header("x-signature", hmac_hex(key, &mail));
        assert_eq!(request.body(mail.clone()).send().await.unwrap().status(), status);
    }
    let reply = office.gets(&office.ana, 1).await;
    assert_eq!(
        (&reply["headers"]["subject"], &reply["headers"]["bcc"]),
        (&json!("Re: Hi  Bcc: ben@example.com"), &Value::Null)
    );
    office.site.assert_settled(1).await;
}

#[tokio::test]
#[ignore = "needs the mail servers: use tests/run"]
async fn a_wrong_password_or_an_unknown_authority_is_named() {
    let mut office = Office::with(
        Engine::Embedded,
        (setting("DISPATCHD_TEST_SMTPS"), setting("DISPATCHD_TEST_IMAPS")),
        "",
    )
    .await;
    let site = &mut office.site;
    assert_says!(
        site.run(&["channels", "test"]).await.exits(0).stdout,
        "takes our mail",
        "is open"
    );
    let report =
        site.set("PASSWORD", "not-the-password").run(&["channels", "test"]).await.exits(1).stdout;
    assert_says!(report, "535", "AUTHENTICATIONFAILED");
    assert!(!report.contains("not-the-password"));
    site.certify("other");
    let other = site.path("other-ca.pem");
    let report = site
        .set("SSL_CERT_FILE", other.to_str().unwrap())
        .run(&["channels", "test"])
        .await
        .exits(1)
        .stdout;
    assert_eq!(report.matches("UnknownIssuer").count(), 2, "{report}");

    site.configure("openai-compatible", "", "channels:\n  mail: { address: a@example.com, imap: { url: 'imap://mail.example.com' }, smtp: { url: mail.example.com } }");
    assert_says!(
        site.run(&["check"]).await.exits(1).stdout,
        "`authServer` is missing",
        "in the clear",
        "`password` is missing",
        "not an smtp address"
    );
}

#[tokio::test]
#[ignore = "needs the mail servers: use tests/run"]
async fn an_invitation_a_sign_up_and_a_reset_come_by_mail() {
    let office = Office::plain("auth: { domains: [example.com] }").await;
    let (server, newcomer) = (office.site.serve().await, format!("{}@example.com", unique()));
    let link = async |to, count| path_of(office.gets(to, count).await["text"].as_str().unwrap());
    let (window, other) = (server.window(), server.window());

    assert_eq!(server.invitation("", &office.ana, "MEMBER").await, link(&office.ana, 1).await);
    window.post(&link(&office.ana, 1).await, &[("password", PASSWORD)]).await.is(303);
    let ask = async |email| {
        other
            .send(
                other
                    .form("/login/mail", &[("email", email)])
                    .header("sec-fetch-site", "same-origin")
                    .header("host", "evil.test"),
            )
            .await
    };
    for email in [&office.ana, &newcomer, "eve@elsewhere.example"] {
        ask(email).await.is(303);
    }
    assert_eq!(office.site.count("ticket WHERE subject <> ''").await, 2);
    assert_says!(office.gets(&office.ana, 2).await["text"], format!("{}/join/", server.url));
    assert_eq!(office.site.count(&format!("member WHERE subject = '{newcomer}'")).await, 0);
    for (email, count) in [(&office.ana, 2), (&newcomer, 1)] {
        other.post(&link(email, count).await, &[("password", "other plain words")]).await.is(303);
        assert_eq!(other.who().await.as_ref(), Some(email));
    }
    assert_eq!(window.who().await, None);
    for status in [303, 303, 429] {
        ask(&newcomer).await.is(status);
    }
}
