//! The runner of MCP servers' tools: a client of both protocol families, over HTTP, the older SSE and stdio.

mod content;
mod headers;
mod interview;
mod line;
mod lines;
mod program;
mod streams;
mod web;

use dispatchd_domain::{Code, Error, Redactor, Result, abridge};
use dispatchd_net::Egress;
use dispatchd_workspace::{McpRunner, Service, Transport};
use serde_json::{Value, json};

pub(crate) use self::interview::Interview;
pub use self::{headers::mirrored_headers, lines::Lines};
use self::{line::Line, web::Endpoint};
use crate::{Call, Halt, Host, Means, QUOTE_BYTES, headers::header_map};

const INVALID_PARAMS: i64 = -32602;
const MAX_TOOLS: usize = 5000;
/// A person's servers are all read at once, and JSON can take thirty times its size.
const MAX_PERSONAL_LIST_BYTES: usize = 512 << 10;
const MAX_PAGES: usize = 200;

enum Fault {
    /// With its challenge.
    Unauthorized(String),
    /// The server has forgotten our session, and so has done nothing.
    Forgotten(String),
    /// An HTTP status or a JSON-RPC error, with its code and what came with it.
    Refused(i64, String),
    /// Nothing has reached the server.
    Unsent(String),
    Broken(String),
}

enum Answer {
    Given(Value),
    Asks(Interview),
}

pub(crate) async fn run(
    runner: &McpRunner,
    scope: &Value,
    call: &Call,
    means: Means<'_>,
    host: &dyn Host,
) -> Result<Value, Halt> {
    let (service, limit) = (&*runner.service, byte_limit(runner, call));

    let answer = match service.server.as_ref().map(|server| &server.transport) {
        Some(Transport::Program(command)) => {
            match means
                .lines
                .hold_program(&service.name, command, (&means.workspace.root, scope), limit)
                .await
            {
                Ok(mut held) => {
                    let answer = talk(&mut held.line, runner, call).await;
                    held.give_back(&answer);
                    answer
                }
                Err(fault) => Err(fault.before_the_call()),
            }
        }
        Some(Transport::Web { url, headers }) => {
            // With no token it is tried all the same, since its refusal says where to sign in and for what.
            let token = if service.provision.is_some() {
                call.wallet.token(host, &service.name).await?
            } else {
                None
            };
            let declared = headers
                .iter()
                .filter_map(|(name, value)| Some((name.as_str(), value.render(scope)?)));
            let headers = header_map(declared.chain(
                token.map(|token| ("authorization", format!("Bearer {}", token.expose()))),
            ))?;
            let egress = if service.is_personal {
                Egress::to(url, &means.workspace.private_origins)
            } else {
                Egress::Anywhere
            };
            let endpoint =
                Endpoint { http: means.http.clone(), egress, url: url.clone(), headers, limit };
            let key =
                [call.principal.org.as_str(), &call.principal.subject, &service.name, url.as_str()]
                    .map(str::to_owned);
            let mut answer = Err(Fault::Forgotten(String::new()));
            for _ in 0..2 {
                answer = match means.lines.dial(&key, endpoint.clone()).await {
                    Ok(mut line) => talk(&mut line, runner, call).await,
                    Err(fault) => Err(fault.before_the_call()),
                };
                if !means.lines.is_stale(&key, &answer) {
                    break;
                }
            }
            answer
        }
        None => Err(Fault::Unsent("it is no MCP server".to_owned())),
    };
    match answer {
        Ok(Answer::Given(value)) if runner.tool.is_none() => Ok(value),
        Ok(Answer::Given(result)) => {
            Ok(content::output(&call.redacted(result, Redactor::json).await?)?)
        }
        Ok(Answer::Asks(interview)) => {
            let is_private = interview.has_link();
            let interview = call.redacted(json!(interview), Redactor::json).await?;
            let question = serde_json::from_value::<Interview>(interview.clone())
                .ok()
                .and_then(|interview| interview.question(&service.name));
            Err(question.map_or_else(
                || failed("it asked a question that cannot be put").into(),
                |question| Halt::Asks { question, is_private, interview: Box::new(interview) },
            ))
        }
        Err(fault) => Err(explain(fault, service, call).await?),
    }
}

fn byte_limit(runner: &McpRunner, call: &Call) -> usize {
    if runner.service.is_personal && runner.tool.is_none() {
        MAX_PERSONAL_LIST_BYTES
    } else {
        call.max_reply_bytes
    }
}

async fn talk(line: &mut Line, runner: &McpRunner, call: &Call) -> Result<Answer, Fault> {
    match &runner.tool {
        Some(tool) => call_tool(line, tool, call).await,
        None => {
            list_tools(line, &runner.service, byte_limit(runner, call)).await.map(Answer::Given)
        }
    }
}

async fn explain(fault: Fault, service: &Service, call: &Call) -> Result<Halt> {
    let quote = async |said: String| {
        call.quote(said.as_bytes()).await.map(|said| abridge(&said, QUOTE_BYTES))
    };
    Ok(Halt::Failed(match fault {
        Fault::Unauthorized(challenge) if service.provision.is_some() => {
            return Ok(Halt::sign_in(&service.name, &challenge));
        }
        Fault::Unauthorized(_) => failed(
            "the server wants a credential. An admin can give the connection `headers`, or `auth: oauth`",
        ),
        Fault::Forgotten(said) => {
            failed(format!("the server refused it in a new session too: {}", quote(said).await?))
        }
        Fault::Refused(code, said) => {
            failed(format!("the server answered {code}: {}", quote(said).await?))
        }
        Fault::Unsent(cause) => failed(quote(cause).await?),
        Fault::Broken(cause) => call.in_doubt(failed(quote(cause).await?)),
    }))
}

async fn list_tools(line: &mut Line, service: &Service, limit: usize) -> Result<Value, Fault> {
    let (mut tools, mut params, mut bytes) = (Vec::new(), json!({}), 0);
    for _ in 0..MAX_PAGES {
        let mut page = line.request("tools/list", params).await?;
        bytes += page.to_string().len();
        let is_offered = |tool: &Value| {
            tool["name"].as_str().is_some_and(|name| is_name(name) && service.offers(name))
                && headers::are_sound(&tool["inputSchema"])
        };
        let listed = page
            .get_mut("tools")
            .and_then(Value::as_array_mut)
            .ok_or_else(|| Fault::Broken("its answer has no list of tools".to_owned()))?;
        tools.extend(listed.drain(..).filter(is_offered));
        match page["nextCursor"].as_str().filter(|cursor| !cursor.is_empty()) {
            _ if tools.len() > MAX_TOOLS || bytes > limit => break,
            Some(cursor) => params = json!({ "cursor": cursor }),
            None => return Ok(tools.into()),
        }
    }
    Err(Fault::Broken(format!(
        "its list has more than {MAX_TOOLS} tools, {MAX_PAGES} pages or {limit} bytes"
    )))
}

async fn call_tool(line: &mut Line, tool: &str, call: &Call) -> Result<Answer, Fault> {
    let (mut interview, mut is_resumed) = (call.interview.clone(), true);
    while interview.question("").is_none() {
        let mut params = json!({ "name": tool, "arguments": call.input });
        if line.is_modern() {
            interview.add_to(&mut params);
        }
        let answer =
            line.call("tools/call", params, call.action.input.json(), &mut interview).await;
        if std::mem::take(&mut is_resumed)
            && matches!(answer, Err(Fault::Refused(INVALID_PARAMS, _)))
            && interview.start_over()
        {
            continue;
        }
        match answer? {
            Some(result) if result["resultType"] == "input_required" => {
                interview.begin_round(&result).map_err(Fault::Broken)?
            }
            Some(result) => return Ok(Answer::Given(result)),
            None => {}
        }
    }
    Ok(Answer::Asks(interview))
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Broken(error.message)
    }
}

impl Fault {
    fn before_the_call(self) -> Self {
        if let Self::Broken(cause) = self { Self::Unsent(cause) } else { self }
    }
}

fn is_name(name: &str) -> bool {
    (1..=128).contains(&name.len()) && !name.contains(|c: char| c.is_control() || c.is_whitespace())
}

fn failed(cause: impl Into<String>) -> Error {
    Code::ActionFailed.because(cause)
}
