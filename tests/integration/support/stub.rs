//! An HTTP server that answers as one test says, and keeps what it is sent.

use std::{
    net::TcpListener,
    sync::{Arc, Mutex},
};

use actix_web::{App, HttpRequest, HttpResponse, HttpServer, dev::ServerHandle, web};
use serde_json::{Map, Value, json};

/// A request's `url` (the stub's own), `method`, `path`, `query`, `headers`, `text`, and `body` as JSON.
pub(crate) type Seen = Value;

pub(crate) struct Stub {
    pub(crate) url: String,
    seen: Arc<Mutex<Vec<Seen>>>,
    server: ServerHandle,
}

impl Stub {
    pub(crate) fn start(answer: impl Fn(&Seen) -> HttpResponse + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let seen = Arc::<Mutex<Vec<Seen>>>::default();
        let (record, own, answer) = (seen.clone(), url.clone(), Arc::new(answer));
        let handle = move |request: HttpRequest, body: web::Bytes| {
            let headers = request
                .headers()
                .iter()
                .map(|(name, value)| (name.to_string(), value.to_str().unwrap().into()));
            let seen = json!({
                "url": own,
                "method": request.method().as_str(),
            "path": request.path(),
            "query": request.query_string(),
                "headers": Map::from_iter(headers),
                "text": String::from_utf8_lossy(&body),
                "body": serde_json::from_slice::<Value>(&body).ok(),
            });
            record.lock().unwrap().push(seen.clone());
            std::future::ready(answer(&seen))
        };
        let app = move || App::new().default_service(web::to(handle.clone()));
        let running =
            HttpServer::new(app).workers(1).disable_signals().listen(listener).unwrap().run();
        let server = running.handle();
        tokio::spawn(running);
        Self { url, seen, server }
    }

    pub(crate) fn seen(&self, which: impl Fn(&Seen) -> bool) -> Vec<Seen> {
        self.seen.lock().unwrap().iter().filter(|seen| which(seen)).cloned().collect()
    }

    pub(crate) async fn sees(&self, count: usize, which: impl Fn(&Seen) -> bool) -> Vec<Seen> {
        super::until(&format!("the stub has had {count} such requests"), async || {
            self.seen(&which).len() >= count
        })
        .await;
        self.seen(which)
    }
}

impl Drop for Stub {
    fn drop(&mut self) {
        drop(self.server.stop(false));
    }
}

pub(crate) fn at(path: &str) -> impl Fn(&Seen) -> bool {
    move |seen| seen["path"] == path
}

pub(crate) fn ok(body: Value) -> HttpResponse {
    HttpResponse::Ok().json(body)
}
