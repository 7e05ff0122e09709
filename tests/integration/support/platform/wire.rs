//! The fakes' HTTP, in both directions, and the faults that strike it.

use std::{collections::VecDeque, time::Instant};

use actix_web::{HttpRequest, HttpResponse, http::StatusCode, web};

use super::{Fault, Shared, TICK, Transport, slack, slack_api, telegram, telegram_api};
use crate::support::Client;

pub(super) async fn handle(
    data: web::Data<(Shared, Transport)>,
    request: HttpRequest,
    body: web::Bytes,
) -> HttpResponse {
    let (shared, is_slack) = (&data.0, data.1.is_slack());
    let call = match is_slack {
        true => slack_api::read(&mut shared.lock(), &request, &body),
        false => telegram_api::read(&shared.lock(), &request, &body),
    };
    let (method, arguments) = match call {
        Ok(call) => call,
        Err(answer) => return *answer,
    };
    let (fault, answer) = {
        let mut world = shared.lock();
        world.calls.push((method.clone(), arguments.clone(), Instant::now()));
        let fault = world.faults.get_mut(&method).and_then(VecDeque::pop_front).flatten();
        world.struck += usize::from(fault.is_some());
        let answer = match &fault {
            Some(Fault::Answer(status, body)) => Some((*status, body.clone())),
            Some(Fault::Hang { applied: false }) => None,
            _ if method == "getUpdates" => None,
            _ if is_slack => Some(slack_api::answer(&mut world, &method, &arguments)),
            _ => Some(telegram_api::answer(&mut world, &method, &arguments)),
        };
        (fault, answer)
    };
    let (status, body) = match (fault, answer) {
        (Some(Fault::Hang { .. }), _) => std::future::pending().await,
        (Some(Fault::Reset), _) => {
            return HttpResponse::Ok().streaming(futures::stream::iter([Err::<web::Bytes, _>(
                std::io::Error::other("reset"),
            )]));
        }
        (_, Some(answer)) => answer,
        (_, None) => telegram_api::poll(shared, &arguments).await,
    };
    let mut response = HttpResponse::build(StatusCode::from_u16(status).unwrap());
    if status == 429 && is_slack {
        response.insert_header(("retry-after", "2"));
    }
    response
        .insert_header(("x-oauth-scopes", shared.lock().scopes.unwrap_or(slack_api::SCOPES)))
        .json(body)
}

pub(super) async fn send_webhooks(shared: Shared, transport: Transport) {
    let client = Client::new("").with_token(None);
    loop {
        let (server, next, is_registered) = {
            let world = shared.lock();
            (
                world.server.clone(),
                world.queue.front().cloned(),
                transport.is_slack() || !world.webhook.is_empty(),
            )
        };
        if let Some((_, event)) = next.filter(|_| is_registered && !server.is_empty()) {
            let request = client.request(reqwest::Method::POST, &server);
            let request = match transport.is_slack() {
                true => slack::signed(request, slack::body_of(&event), slack::now()),
                false => request
                    .header("x-telegram-bot-api-secret-token", telegram::WEBHOOK_SECRET)
                    .body(event.to_string()),
            };
            if request.send().await.is_ok_and(|response| response.status() == 200) {
                shared.lock().queue.pop_front();
                continue;
            }
        }
        tokio::time::sleep(TICK).await;
    }
}
