//! MCP's methods.

use dispatchd_agents::Called;
use dispatchd_domain::{Code, Result, abridge};
use rmcp::{ErrorData, RoleServer, ServerHandler, model::*, service::RequestContext};
use serde_json::Value;

use super::{
    Surface,
    catalog::{Offer, Own},
    results::{failure, protocol_error, structured},
};

/// How long a client may keep a list. It is not told of changes.
const TTL_MS: u64 = 60_000;

pub(super) type Context = RequestContext<RoleServer>;

impl ServerHandler for Surface {
    fn get_info(&self) -> ServerConfig {
        let capabilities = match self.member {
            Some(_) => ServerCapabilities::builder()
                .enable_tools()
                .enable_prompts()
                .enable_resources()
                .enable_tasks()
                .build(),
            None => ServerCapabilities::builder().enable_tools().enable_resources().build(),
        };
        let about = match (&self.app, &self.member) {
            (Some(app), _) => &app.description,
            (None, Some(_)) => {
                "A company's apps. Find a tool with tool-search and call it with call-tool, or leave a whole request to ask-agent."
            }
            (None, None) => "What a company's apps offer to anyone.",
        };
        ServerConfig::new(capabilities)
            .with_server_info(Implementation::new("dispatchd", env!("CARGO_PKG_VERSION")))
            .with_instructions(about)
    }

    fn get_tool(&self, name: &str) -> Option<Tool> {
        self.offer(name).map(|offer| self.describe(offer))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: Context,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(self.tools())
            .with_ttl_ms(TTL_MS)
            .with_cache_scope(CacheScope::Private))
    }

    async fn call_tool(
        &self,
        mut asked: CallToolRequestParams,
        context: Context,
    ) -> Result<CallToolResponse, ErrorData> {
        let offer = self.permit(&asked.name).await.map_err(protocol_error)?;
        let input = asked.arguments.take().unwrap_or_default().into();
        Ok(self
            .call(offer, input, &asked, &context)
            .await
            .unwrap_or_else(|error| failure(error.message).into()))
    }

    async fn get_task(&self, asked: GetTaskParams, _: Context) -> Result<GetTaskResult, ErrorData> {
        self.task_get(&asked.task_id).await.map(GetTaskResult::new).map_err(protocol_error)
    }

    async fn update_task(&self, asked: UpdateTaskParams, _: Context) -> Result<(), ErrorData> {
        self.task_answer(&asked.task_id, &asked.input_responses)
            .await
            .map(drop)
            .map_err(protocol_error)
    }

    async fn cancel_task(&self, asked: CancelTaskParams, _: Context) -> Result<(), ErrorData> {
        self.task_cancel(&asked.task_id).await.map_err(protocol_error)
    }

    async fn list_prompts(
        &self,
        _: Option<PaginatedRequestParams>,
        _: Context,
    ) -> Result<ListPromptsResult, ErrorData> {
        let prompts = self.prompts().await.map_err(protocol_error)?;
        Ok(ListPromptsResult::with_all_items(prompts)
            .with_ttl_ms(TTL_MS)
            .with_cache_scope(CacheScope::Private))
    }

    async fn get_prompt(
        &self,
        asked: GetPromptRequestParams,
        _: Context,
    ) -> Result<GetPromptResponse, ErrorData> {
        self.prompt(&asked.name, &asked.arguments.unwrap_or_default())
            .await
            .map(Into::into)
            .map_err(protocol_error)
    }

    async fn list_resources(
        &self,
        _: Option<PaginatedRequestParams>,
        _: Context,
    ) -> Result<ListResourcesResult, ErrorData> {
        let resources = self.resources().await.map_err(protocol_error)?;
        Ok(ListResourcesResult::with_all_items(resources)
            .with_ttl_ms(TTL_MS)
            .with_cache_scope(CacheScope::Private))
    }

    async fn read_resource(
        &self,
        asked: ReadResourceRequestParams,
        _: Context,
    ) -> Result<ReadResourceResponse, ErrorData> {
        match self.resource(&asked.uri).await {
            Ok(contents) => Ok(ReadResourceResult::new(vec![contents])
                .with_ttl_ms(0)
                .with_cache_scope(CacheScope::Private)
                .into()),
            Err(error) if error.code == Code::NotFound => Err(ErrorData::resource_not_found(
                error.message,
                Some(serde_json::json!({ "uri": asked.uri })),
            )),
            Err(error) => Err(protocol_error(error)),
        }
    }
}

impl Surface {
    async fn permit(&self, name: &str) -> Result<Offer<'_>> {
        let offer = self.offer(name).ok_or_else(|| no_such_tool(name));
        let scope = offer.as_ref().ok().and_then(|offer| self.scope_for(*offer));
        match (scope.map_or(Ok(()), |scope| self.require(scope)).and(offer), &self.member) {
            (Err(refusal), Some(member)) => {
                Err(self.gateway.refuse_call(member, self.app.as_deref(), name, refusal).await)
            }
            (permitted, _) => permitted,
        }
    }

    async fn call(
        &self,
        offer: Offer<'_>,
        mut input: Value,
        asked: &CallToolRequestParams,
        context: &Context,
    ) -> Result<CallToolResponse> {
        let offer = match offer {
            Offer::Own(Own::Call) => {
                let inner = self.permit(text(&input, "name")?).await?;
                input = Some(input["input"].take())
                    .filter(|input| !input.is_null())
                    .unwrap_or_else(|| JsonObject::new().into());
                inner
            }
            offer => offer,
        };

        let (agents, json) =
            (&self.gateway.agents, |value: Value| structured(value.to_string(), value).into());
        match (offer, &self.member, &asked.request_state) {
            (Offer::Action(app, action), None, _) => {
                let output = agents.call_publicly(app, action, input.clone()).await?;
                Ok(self.result_of(app, action, &input, output)?.into())
            }
            (Offer::Action(app, action), Some(member), _) => {
                Ok(match agents.call(member, app, action, input.clone()).await? {
                    Called::Done(output) => self.result_of(app, action, &input, output)?.into(),
                    Called::Pending(approval) => failure(self.pending(&approval.record)).into(),
                })
            }
            (Offer::Own(Own::ListApps), ..) => Ok(json(self.app_list())),
            (Offer::Own(Own::OpenApp), ..) => Ok(self.open_app(&input)?.into()),
            (Offer::Own(Own::Search), ..) => {
                Ok(json(self.search(input["query"].as_str().unwrap_or_default())))
            }
            (Offer::Own(Own::Call), ..) => Err(no_such_tool(Own::Call.name())),
            (Offer::Own(_), _, Some(handle)) => {
                self.go_on(handle, asked.input_responses.as_ref(), context).await
            }
            (Offer::Own(Own::TaskStatus), _, None) => {
                self.go_on(text(&input, "taskId")?, None, context).await
            }
            (Offer::Own(Own::AskApp), _, None) => {
                self.ask(self.app_named(text(&input, "app")?)?, &input, context).await
            }
            (Offer::Own(Own::AskAgent), _, None) => {
                self.ask(
                    self.app.as_ref().map_or_else(|| self.app_named("dispatch"), Ok)?,
                    &input,
                    context,
                )
                .await
            }
        }
    }
}

pub(super) fn text<'a>(input: &'a Value, field: &str) -> Result<&'a str> {
    input[field]
        .as_str()
        .filter(|text| !text.trim().is_empty())
        .ok_or_else(|| Code::InvalidInput.because(format!("`{field}` must be text.")))
}

fn no_such_tool(name: &str) -> dispatchd_domain::Error {
    Code::NotFound.because(format!("There is no tool named {:?}.", abridge(name, 80)))
}
