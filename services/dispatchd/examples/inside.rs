//! dispatchd inside another program, with an action in Rust and the program's own tokens.
//!
//! `cargo run --example inside -- WORKSPACE [MESSAGE]` asks Dispatch once. With no message, it serves until its input ends.

use std::error::Error;

use dispatchd::{Action, Caller, Dispatchd};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::{
    io::{self, AsyncWriteExt},
    runtime::Runtime,
};

#[derive(Deserialize, JsonSchema)]
struct Parcel {
    /// Its weight.
    grams: u32,
}

#[derive(Serialize)]
struct Quote {
    cents: u32,
    customer: String,
}

async fn quote(Parcel { grams }: Parcel, caller: Caller) -> Result<Quote, &'static str> {
    match grams {
        ..=30_000 => Ok(Quote { cents: 450 + grams / 10, customer: caller.email }),
        _ => Err("a parcel may weigh 30 kg"),
    }
}

/// A real program looks the token up among its own sessions.
async fn whose(token: String) -> Option<String> {
    (token == "the-token-of-ana").then(|| "ana@example.com".to_owned())
}

fn main() -> Result<(), Box<dyn Error>> {
    let dispatchd = Dispatchd::new()
        .action(
            Action::new("dispatch", "quote", "Says what sending a parcel costs.", quote)
                .read_only(),
        )
        .authenticate(whose);
    Runtime::new()?.block_on(run(dispatchd))
}

async fn run(dispatchd: Dispatchd) -> Result<(), Box<dyn Error>> {
    let mut words = std::env::args().skip(1);
    let server = dispatchd
        .start(words.next().ok_or("Name a workspace.")?, ([127, 0, 0, 1], 0).into())
        .await?;
    let mut output = io::stdout();
    match words.next() {
        Some(message) => {
            let reply = server.ask("dispatch", "ana@example.com", None, &message).await?;
            output.write_all(format!("{}\n", reply.text).as_bytes()).await?;
        }
        None => {
            output.write_all(format!("{}\n", server.url()).as_bytes()).await?;
            output.flush().await?;
            io::copy(&mut io::stdin(), &mut io::sink()).await?;
        }
    }
    output.flush().await?;
    Ok(server.stop().await?)
}
