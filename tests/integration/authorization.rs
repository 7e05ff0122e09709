//! Every RPC and every route, tried by those who must not get through.
//!
//! The RPCs come from the server's reflection and `proto/`, and the routes from the tables of the
//! gateway and the console. One that has no case here fails the test.

use std::collections::BTreeSet;

use reqwest::Method;
use serde_json::{Value, json};
use tonic::Code;
use tonic_reflection::pb::v1::{
    ServerReflectionRequest, server_reflection_client::ServerReflectionClient,
    server_reflection_request::MessageRequest, server_reflection_response::MessageResponse,
};

use crate::support::{
    platform::{Person, Platform, Transport},
    *,
};

const NODE_TOKEN: &str = "token-of-a-node";

/// Nothing here asks it anything.
const DESK: &str = "oauth: { issuer: 'https://desk.example.com' }";

/// They tell no more than `proto/` and `/readyz` do.
const PUBLIC_SERVICES: [&str; 2] = ["grpc.health.v1.Health", "grpc.reflection.v1.ServerReflection"];

/// The weakest caller who may make a request.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Takes {
    /// Any member. What it gives is only ever the caller's own.
    Member,
    /// The same, with a token of their own and not a JWT or a static one.
    OwnToken,
    Admin,
    /// An admin, and to a member the thing is not there.
    AdminElseHidden,
    /// One whom the approval names, and to another member it is not there.
    ApproverElseHidden,
    /// An admin of `default`.
    Operator,
    ServerOwner,
    Node,
}

/// For each RPC, a request on the organization `default` that succeeds for a strong enough caller.
fn cases(
    task: &Value,
    token: &Value,
    approval: &Value,
    slack: &Platform,
) -> Vec<(&'static str, Takes, Value)> {
    use Takes::*;
    let (secret, grant) = (json!({ "name": "PAY" }), json!({ "name": "PAY", "app": "shop" }));
    let (ben, task) = (json!({ "subject": "ben@example.com" }), json!({ "id": task }));
    let (place, account) =
        (merged(ben.clone(), json!({ "group": "g" })), json!({ "name": "cron" }));
    let bot = json!({ "botToken": "BOT", "apiUrl": slack.url });
    let event = json!({ "source": "s", "id": "1" });
    let call = json!({ "subject": "ben@example.com", "app": "shop", "action": "pay" });
    let (shared, in_shop) = (
        json!({ "path": "a.md", "layer": "LAYER_SHARED" }),
        json!({ "path": "a.md", "app": "shop" }),
    );
    let job = json!({ "name": "shop/his", "owner": "ben@example.com" });
    vec![
        ("ListGrantRequests", Admin, json!({})),
        ("DenyGrantRequest", Admin, grant.clone()),
        ("SetSecret", Admin, json!({ "name": "PAY", "value": "value-of-pay" })),
        ("ListSecrets", OwnToken, json!({})),
        ("GrantSecret", Admin, grant.clone()),
        ("ResolveSecrets", Node, call),
        (
            "BrokerSignIn",
            Node,
            json!({ "subject": "ben@example.com", "connection": "desk", "token": {} }),
        ),
        ("RevokeSecret", Admin, grant),
        ("DeleteSecret", Admin, secret),
        ("RotateKey", Operator, json!({})),
        ("GetCaller", Member, json!({})),
        ("CreateOrganization", ServerOwner, json!({ "name": "new" })),
        ("ListOrganizations", Member, json!({})),
        ("CreateMember", Admin, json!({ "email": "new@example.com" })),
        ("InviteMember", Admin, json!({ "email": "new@example.com" })),
        ("ListMembers", Admin, json!({})),
        ("UpdateMember", Admin, merged(ben.clone(), json!({ "disabled": false }))),
        ("CreateServiceAccount", Admin, account.clone()),
        ("DeleteServiceAccount", Admin, account),
        ("AddGroupMember", Admin, place.clone()),
        ("ListGroups", Admin, json!({})),
        ("RemoveGroupMember", Admin, place),
        ("CreateToken", Admin, ben.clone()),
        ("ListTokens", Admin, ben.clone()),
        ("RevokeToken", AdminElseHidden, json!({ "id": token })),
        ("ListApps", Member, json!({})),
        ("GetApp", Operator, json!({ "name": "private" })),
        ("Invoke", Admin, json!({ "app": "private", "text": "hi" })),
        ("ListNodes", Operator, json!({})),
        ("GetWorkspace", Operator, json!({})),
        ("ReloadWorkspace", Operator, json!({})),
        ("Resume", Operator, json!({})),
        ("ListTasks", Admin, ben.clone()),
        ("ListUsage", Admin, ben),
        ("GetTaskTree", AdminElseHidden, task.clone()),
        ("WatchTask", AdminElseHidden, task.clone()),
        ("ExtendTask", AdminElseHidden, merged(task.clone(), json!({ "tokens": 0 }))),
        ("CancelTask", AdminElseHidden, task),
        ("ListApprovals", Member, json!({})),
        ("GetApproval", AdminElseHidden, json!({ "id": approval })),
        ("DecideApproval", ApproverElseHidden, json!({ "id": approval, "decision": "DENY" })),
        ("PublishEvent", Admin, merged(event.clone(), json!({ "app": "shop", "text": "hi" }))),
        ("ListEvents", Admin, json!({})),
        ("GetEvent", Admin, event),
        ("EmitEvent", Admin, json!({ "name": "a", "source": "s", "id": "2" })),
        ("ExportMember", Admin, json!({ "subject": "ben@example.com" })),
        ("EraseMember", Admin, json!({ "subject": "new@example.com" })),
        ("WriteResource", Admin, merged(shared.clone(), json!({ "content": "hi" }))),
        ("ListResources", OwnToken, json!({ "app": "shop" })),
        ("GetResource", OwnToken, in_shop.clone()),
        ("GetEffectiveResource", OwnToken, in_shop),
        ("ListResourceVersions", OwnToken, shared.clone()),
        ("DeleteResource", Admin, shared.clone()),
        ("RestoreResource", Admin, merged(shared, json!({ "version": 1 }))),
        ("ShareResource", OwnToken, json!({ "path": "own.md", "party": "ben@example.com" })),
        ("GetPrompt", OwnToken, json!({ "app": "shop" })),
        ("ListJobs", Admin, json!({ "subject": "ben@example.com" })),
        ("GetJob", Admin, job.clone()),
        ("RunJob", Admin, job.clone()),
        ("ListJobRuns", Admin, job),
        ("ListChannels", Operator, json!({})),
        ("CreateChannel", ServerOwner, json!({ "name": "telegram", "settings": bot })),
        ("UpdateChannel", ServerOwner, json!({ "name": "telegram", "updateMask": "app" })),
        ("DeleteChannel", Operator, json!({ "name": "telegram" })),
        ("TestChannel", Operator, json!({ "name": "slack" })),
        ("CreateLinkCode", Operator, json!({ "email": "ben@example.com" })),
        ("ListIdentities", Operator, json!({})),
        ("DeleteIdentity", Operator, json!({ "channel": "slack", "userId": "U1" })),
        ("SetDestination", Operator, json!({ "name": "ops", "address": "slack:C1" })),
        ("ListDestinations", Operator, json!({})),
        ("DeleteDestination", Operator, json!({ "name": "ops" })),
        ("ListDeliveries", Operator, json!({})),
        ("RetryDeliveries", Operator, json!({})),
        ("DiscardDeliveries", Operator, json!({})),
        ("ListAuditRecords", Admin, json!({})),
        ("ExportAuditRecords", Admin, json!({})),
    ]
}

struct Callers {
    /// An owner, with every scope, of another organization.
    foreigner: String,
    /// Each lacks the role or the scope.
    weak: [String; 4],
    admin: String,
    approver: String,
}

async fn stage(fake: &Fake, slack: &Platform) -> (Site, Server, Callers) {
    let mut site = Site::with_secret(Engine::Embedded, fake).await;
    let channel = slack.settings(&mut site, "");
    let keys = "keys: { BOT: { fromEnv: SLACK_BOT } }";
    site.configure(
        "openai-compatible",
        "",
        &format!("budgets: {{ perTask: {{ tokens: 3000 }} }}\n{keys}\nchannels:\n  {channel}"),
    );
    site.refund("needsApproval: true\napproval: { by: [cai@example.com] }");
    site.app("private", "allow: []").app("dispatch", "allow: []").connection("desk", DESK);
    for app in ["private", "dispatch"] {
        site.write(
            &format!("apps/{app}/actions/run.yaml"),
            "description: Runs.\nreadOnly: true\ncommand: [cat]",
        );
    }
    let server = site
        .serve_with(&[], &[("DISPATCHD_NODE_TOKEN", NODE_TOKEN), ("ACCESS_TOKEN", "static")])
        .await;
    slack.aim_at(&server);
    let owner = &server.admin;
    owner.call("CreateOrganization", json!({ "name": "acme" })).await;
    let callers = Callers {
        foreigner: owner
            .token("acme", "ops@example.com", "OWNER", &["admin", "approve", "publish"])
            .await,
        weak: [
            owner.token("", "ana@example.com", "MEMBER", &["admin", "approve"]).await,
            "static".to_owned(),
            owner.token("", "ops@example.com", "ADMIN", &["approve"]).await,
            jwt(json!({ "sub": "ops@example.com" }), SECRET),
        ],
        admin: owner.token("", "ops@example.com", "ADMIN", &["admin"]).await,
        approver: owner.token("", "cai@example.com", "MEMBER", &["approve"]).await,
    };
    let job = "---\napp: shop\nevent: none\n---\nhi";
    server.own("ben@example.com").await.store("PERSONAL", "jobs/his.md", job).await;
    for token in [&callers.weak[0], &callers.admin] {
        owner.with_token(Some(token)).store("PERSONAL", "own.md", "").await;
    }
    (site, server, callers)
}

async fn served(server: &Server) -> BTreeSet<String> {
    let message_request = Some(MessageRequest::ListServices(String::new()));
    let ask =
        futures::stream::iter([ServerReflectionRequest { host: String::new(), message_request }]);
    let answers =
        ServerReflectionClient::new(server.admin.channel.clone()).server_reflection_info(ask).await;
    match answers.unwrap().into_inner().message().await.unwrap().unwrap().message_response {
        Some(MessageResponse::ListServicesResponse(list)) => {
            list.service.into_iter().map(|one| one.name).collect()
        }
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn every_rpc_refuses_no_token_another_organization_and_too_weak_a_role() {
    let (fake, slack) = (Fake::start(), Platform::start(Transport::SlackWebhook));
    let (_site, server, callers) = stage(&fake, &slack).await;
    let ben = server.member("ben@example.com").app("shop");
    ben.ask(r#"call request-secret {"name": "PAY"}"#).await;
    let task = ben.ask(&"over the budget ".repeat(1000)).await["id"].take();
    let approval = ben.call("refund", json!({})).await.1["approval"]["id"].take();
    let token = server.admin.call("CreateToken", json!({ "subject": "ben@example.com" })).await;
    slack.tell(Person::Ana, "hi");
    slack.shows("D1", "may not use").await;
    let cases = cases(&task, &token["token"]["id"], &approval, &slack);

    let declared = PROTOS.services().map(|service| service.full_name().to_owned());
    assert_eq!(served(&server).await, declared.chain(PUBLIC_SERVICES.map(str::to_owned)).collect());
    assert_eq!(
        BTreeSet::from_iter(cases.iter().map(|(name, ..)| (*name).to_owned())),
        methods().iter().map(|method| method.name().to_owned()).collect(),
        "give each RPC a case"
    );

    for (name, takes, plain) in cases {
        let input = methods().into_iter().find(|method| method.name() == name).unwrap().input();
        let names_org = input.get_field_by_name("organization").is_some();
        let request = if names_org {
            merged(plain.clone(), json!({ "organization": "default" }))
        } else {
            plain.clone()
        };
        let code = async |token: Option<&str>, request: &Value| {
            let outcome = server.admin.with_token(token).attempt(name, request.clone()).await;
            outcome.map_or_else(|status| status.code(), |_| Code::Ok)
        };

        assert_eq!(code(None, &request).await, Code::Unauthenticated, "{name} with no token");
        assert_eq!(
            code(Some("dpd_unknown"), &request).await,
            Code::Unauthenticated,
            "{name} with a wrong token"
        );
        let for_foreigner = match takes {
            Takes::Node => Code::PermissionDenied,
            _ if names_org => Code::NotFound,
            Takes::Member | Takes::OwnToken => Code::Ok,
            _ => Code::PermissionDenied,
        };
        assert_eq!(
            code(Some(&callers.foreigner), &request).await,
            for_foreigner,
            "{name} from another organization"
        );
        if matches!(takes, Takes::AdminElseHidden | Takes::ApproverElseHidden) {
            assert_eq!(
                code(Some(&callers.foreigner), &plain).await,
                Code::NotFound,
                "{name} by its id alone"
            );
        }

        let for_weak = |token: &str| match takes {
            Takes::Member => Code::Ok,
            Takes::OwnToken if token.starts_with("dpd_") => Code::Ok,
            Takes::AdminElseHidden | Takes::ApproverElseHidden => Code::NotFound,
            _ => Code::PermissionDenied,
        };
        // Using an app takes the role alone, which the last two have.
        let uses_app = matches!(name, "GetApp" | "Invoke");
        for (n, weak) in callers.weak.iter().enumerate().take(if uses_app { 2 } else { 4 }) {
            assert_eq!(
                code(Some(weak), &request).await,
                for_weak(weak),
                "{name} by weak caller {n}"
            );
        }

        let (enough, too_little) = match takes {
            Takes::Node => (NODE_TOKEN, vec![&callers.admin, ADMIN_TOKEN]),
            Takes::ApproverElseHidden => {
                (callers.approver.as_str(), vec![&callers.admin, NODE_TOKEN])
            }
            Takes::ServerOwner => (ADMIN_TOKEN, vec![&callers.admin, NODE_TOKEN]),
            _ => (callers.admin.as_str(), vec![NODE_TOKEN]),
        };
        for token in too_little {
            assert_eq!(
                code(Some(token), &request).await,
                Code::PermissionDenied,
                "{name} by {token}"
            );
        }
        assert_eq!(code(Some(enough), &request).await, Code::Ok, "{name} by one who may");
    }
}

#[tokio::test]
async fn every_route_refuses_no_token_another_organization_and_too_weak_a_role() {
    let (fake, slack) = (Fake::start(), Platform::start(Transport::SlackWebhook));
    let (_site, server, callers) = stage(&fake, &slack).await;
    let send = json!({ "jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": { "message": message("hi") } });

    let approval =
        server.member("ben@example.com").app("shop").call("refund", json!({})).await.1["approval"]
            .take();

    for pattern in dispatchd_gateway::paths() {
        if pattern == "/channels/{name}/webhook" {
            // Only the platform's signature opens it, and no token does.
            for token in [Some(ADMIN_TOKEN), Some(callers.admin.as_str()), None] {
                assert_eq!(
                    fetch(
                        server.with_token(token).request(Method::POST, "/channels/slack/webhook")
                    )
                    .await
                    .0,
                    401
                );
            }
            continue;
        }
        // Its token only brings a look forward. `remote_agents` tries a wrong one.
        if pattern == "/callbacks/{task}/{token}" {
            continue;
        }
        // Each takes its own proof or is public, as `oauth_server` and `mcp_server` show.
        let is_oauths = ["/oauth/", "/.well-known/oauth-", "/.well-known/openid-"]
            .iter()
            .any(|start| pattern.starts_with(start));
        if is_oauths || pattern.ends_with("/mcp/public") {
            continue;
        }
        if pattern.ends_with("/mcp") {
            let path = pattern.replace("{app}", "private");
            let call = async |token: Option<&str>| {
                let name = if pattern.contains("{app}") { "run" } else { "private__run" };
                let (status, body) = fetch(server.with_token(token).mcp_request(
                    &path,
                    "tools/call",
                    json!({ "name": name }),
                ))
                .await;
                (status, body.get("result").is_some())
            };
            assert_eq!(
                [call(Some(&callers.admin)).await, call(None).await],
                [(200, true), (401, false)]
            );
            for token in [&callers.foreigner, &callers.weak[0], &callers.weak[1], NODE_TOKEN] {
                assert!(!call(Some(token)).await.1, "{path} with {token}");
            }
            continue;
        }
        // Who is no party to an approval is not told that it exists.
        let (insider, refused) = match pattern.as_str() {
            "/approvals/{id}" => (&callers.approver, 404),
            // Each member hears of what is theirs, as `live` shows.
            "/events" | "/poll" | "/_agent-native/events" | "/_agent-native/poll" => {
                (&callers.admin, 200)
            }
            _ => (&callers.admin, 403),
        };
        // The methods that it serves, their body, and whether it is public.
        let (served, body, is_public) = match pattern
            .trim_start_matches("/apps/{app}")
            .trim_start_matches("/_agent-native")
        {
            "/healthz" | "/readyz" => (vec![Method::GET, Method::HEAD], json!({}), true),
            "/.well-known/agent-card.json" | "/.well-known/jwks.json" => {
                (vec![Method::GET], json!({}), true)
            }
            "/state/{key}" | "/application-state/{key}" => {
                (vec![Method::GET, Method::PUT, Method::DELETE], json!({}), false)
            }
            "/openapi.json" | "/metrics" | "/events" | "/poll" => {
                (vec![Method::GET], json!({}), false)
            }
            "/ag-ui" => (
                vec![Method::POST],
                json!({ "threadId": "t", "runId": "r", "messages": [{ "id": "m", "role": "user", "content": "hi" }] }),
                false,
            ),
            "/a2a" => (vec![Method::POST], send.clone(), false),
            "/a2a/{route:.+}" => (vec![Method::POST], send["params"].clone(), false),
            "/actions/{action}" => (vec![Method::GET, Method::POST], json!({}), false),
            "/approvals/{id}" => {
                (vec![Method::GET, Method::POST], json!({ "decision": "deny" }), false)
            }
            _ => panic!("give {pattern} a case"),
        };
        let path = pattern
            .replace("{app}", "private")
            .replace("{action}", "run")
            .replace("{key}", "a")
            .replace("{route:.+}", "message:send")
            .replace("{id}", id(&approval));
        let attempt = async |method: &Method, token: Option<&str>| {
            let request = server.with_token(token).request(method.clone(), &path);
            let response =
                request.header("a2a-version", "1.0").body(body.to_string()).send().await.unwrap();
            let (status, is_endless) = (response.status().as_u16(), path.ends_with("/events"));
            (status, if is_endless { String::new() } else { response.text().await.unwrap() })
        };

        for method in
            [Method::GET, Method::HEAD, Method::POST, Method::PUT, Method::PATCH, Method::DELETE]
        {
            let status = attempt(&method, Some(insider)).await.0;
            assert_eq!(
                status == 200,
                served.contains(&method),
                "give {method} {pattern} a case: it answers {status}"
            );
        }
        let outsiders = [&callers.foreigner, &callers.weak[0], &callers.weak[1], NODE_TOKEN];
        for method in &served {
            for token in outsiders.map(Some).into_iter().chain([None]) {
                let (status, text) = attempt(method, token).await;
                let expected = if is_public {
                    200
                } else {
                    token.map_or(401, |token| if token == NODE_TOKEN { 403 } else { refused })
                };
                assert_eq!(status, expected, "{method} {path} with {token:?}");
                assert!(!text.contains("Runs."), "{method} {path} shows a private action");
            }
        }
    }
}

#[tokio::test]
async fn every_page_refuses_no_session_another_organization_and_too_weak_a_role() {
    let (fake, slack) = (Fake::start(), Platform::start(Transport::SlackWebhook));
    let mut site = Site::with_refund(Engine::Embedded, &fake).await;
    let channel = slack.settings(&mut site, "");
    site.configure("openai-compatible", "", &format!("{FINANCE}\nchannels:\n  {channel}"))
        .report()
        .connection("desk", &format!("{DESK}\nallow: []"))
        .job("daily", "schedule: 0 8 * * *", "hi");
    let server = site
        .app("private", "allow: []\ntools: [extensions]")
        .write("apps/private/pages/index.html", "Private")
        .serve()
        .await;
    server.admin.call("CreateOrganization", json!({ "name": "acme" })).await;
    let (admin, member) = (
        server.signed_in("", "ops@example.com", "ADMIN").await,
        server.signed_in("", "ana@example.com", "MEMBER").await,
    );
    let (foreigner, stranger) =
        (server.signed_in("acme", "ops@example.com", "OWNER").await, server.window());
    let image = json!({ "parts": [{ "text": "call report {}" }, { "raw": "AAAA", "mediaType": "image/png" }] });
    let task = server.member("ops@example.com").app("shop").send(merged(message(""), image)).await;
    let thread = admin.get("/threads").await.first(r#"href="/threads/([^"]+)"#);
    let approval =
        server.member("ops@example.com").app("shop").call("refund", json!({})).await.1["approval"]
            .take();

    server.admin.store("SHARED", "extensions/desk.html", "Private").await;
    let (mut visits, mut posts) = (0, 0);
    for pattern in dispatchd_console::paths() {
        // The status for a member and for another organization's owner, and a form that would change something.
        let (for_member, for_foreigner, form): (_, _, &[_]) = match pattern {
            // Each takes its own proof, which `sign_in` and `sign_in_providers` try.
            "/login"
            | "/login/mail"
            | "/join/{secret}"
            | "/auth/{provider}"
            | "/auth/{provider}/callback"
            | "/assets/{name}" => continue,
            // These are public, as `public_web` and `sidecar` show.
            "/embed/{app}" => continue,
            _ if pattern.contains("/public")
                || pattern.ends_with(".txt")
                || pattern.ends_with(".xml") =>
            {
                continue;
            }
            // It only leads to another page, as `deep_links` shows.
            _ if pattern.ends_with("/open") => {
                let path = pattern.replace("{app}", "private") + "?app=private";
                assert_eq!(
                    [
                        admin.get(&path).await.status,
                        member.get(&path).await.status,
                        foreigner.get(&path).await.status
                    ],
                    [303, 403, 403]
                );
                continue;
            }
            "/apps/{app}/extensions/{name}" => (403, 403, &[("do", "open")]),
            "/apps/{app}/extensions/{name}/frame" => (403, 403, &[]),
            // These need a flow under way, which `oauth_server` and `connections` have.
            "/oauth/authorize" | "/oauth/callback" => continue,
            "/connect" => (200, 200, &[("id", "none")]),
            "/connections" => (200, 200, &[("do", "remove"), ("name", "desk")]),
            "/connections/{name}" => (404, 404, &[("do", "")]),
            "/device" => (200, 200, &[("do", "allow")]),
            "/" | "/threads" | "/workspace" | "/jobs" => (200, 200, &[]),
            "/settings" => (200, 200, &[("do", "revoke"), ("id", "none")]),
            "/approvals" => {
                (200, 200, &[("do", "decide"), ("decision", "approve"), ("pause", id(&approval))])
            }
            "/workspace/edit" => {
                (403, 403, &[("do", "save"), ("layer", "shared"), ("path", "a.md"), ("base", "0")])
            }
            "/chat/{app}" => (403, 403, &[("context", "c"), ("message", "m"), ("text", "hi")]),
            "/apps/{app}/pages" | "/apps/{app}/pages/{path:.*}" | "/apps/{app}/frame/{path:.*}" => {
                (403, 403, &[])
            }
            "/threads/{id}" => (404, 404, &[("do", "share"), ("party", "ana@example.com")]),
            "/tasks/{id}" => (404, 404, &[("do", "stop"), ("task", id(&task))]),
            "/threads/{id}/stream" | "/tasks/{id}/files/{place}" | "/tasks/{id}/parts/{place}" => {
                (404, 404, &[])
            }
            "/jobs/{app}/{name}" => (404, 404, &[("do", "run")]),
            "/settings/people" => (403, 200, &[("do", "disable"), ("email", "ben@example.com")]),
            "/settings/secrets" => (403, 200, &[("do", "grant"), ("name", "PAY"), ("app", "shop")]),
            "/settings/spend" => (403, 200, &[]),
            "/settings/audit" => (403, 200, &[("do", "export")]),
            "/settings/channels" => (403, 403, &[("do", "test"), ("name", "slack")]),
            "/settings/nodes" => (403, 403, &[("do", "resume")]),
            _ => panic!("give {pattern} a case"),
        };
        let path = pattern
            .replace("/threads/{id}", &format!("/threads/{thread}"))
            .replace("{id}", id(&task))
            .replace("files/{place}", "files/0")
            .replace("{place}", "1")
            .replace("{app}/{name}", "shop/daily")
            .replace("{name}", "desk")
            .replace("{app}", "private")
            .replace("{path:.*}", "index.html")
            .replace("/edit", "/edit?app=private&path=AGENTS.md");
        admin.get(&path).await.is(200);
        assert!(
            stranger.get(&path).await.is(303).header("location").starts_with("/login"),
            "{path}"
        );
        for (window, status) in [(&member, for_member), (&foreigner, for_foreigner)] {
            let page = window.get(&path).await;
            assert_eq!(page.status, status, "{path}");
            assert!(
                ["call report", "needs approval", "0 8 * * *", "ben@example.com"]
                    .iter()
                    .all(|text| !page.text.contains(text)),
                "{path}: {}",
                page.text
            );
        }
        visits += 1;

        let unsigned = stranger.post(&path, form).await.status;
        assert_eq!(unsigned, if form.is_empty() { 404 } else { 401 }, "give POST {pattern} a case");
        if !form.is_empty() {
            admin
                .send(admin.form(&path, form).header("sec-fetch-site", "cross-site"))
                .await
                .is(403);
            assert!(matches!(member.post(&path, form).await.status, 403 | 404), "POST {path}");
            // These two are done in their own organization.
            let is_their_own = matches!(pattern, "/workspace/edit" | "/settings/audit");
            assert_eq!(
                matches!(foreigner.post(&path, form).await.status, 403 | 404),
                !is_their_own,
                "POST {path}"
            );
            posts += 1;
        }
    }
    assert!(visits > 20 && posts > 10);
    assert_eq!(
        site.count("resource WHERE org = 'default' AND path = 'a.md'").await
            + site.count("conversation_share").await
            + site.count("job_run").await,
        0
    );
}
