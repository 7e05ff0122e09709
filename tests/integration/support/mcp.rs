//! A caller of the MCP interface, in the revision with no handshake.

use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use super::{Client, fetch};

impl Client {
    /// What `params` has as `can` is what the client says that it can do.
    pub(crate) fn mcp_request(
        &self,
        path: &str,
        method: &str,
        mut params: Value,
    ) -> RequestBuilder {
        let can = params.as_object_mut().unwrap().remove("can").unwrap_or(json!({}));
        params["_meta"] = json!({ "io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": can });
        let request = self
            .request(Method::POST, path)
            .header("mcp-protocol-version", "2026-07-28")
            .header("mcp-method", method);
        let request = ["name", "uri", "taskId"]
            .iter()
            .filter_map(|key| params[key].as_str())
            .fold(request, |request, name| request.header("mcp-name", name));
        request.header("content-type", "application/json").body(
            json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params }).to_string(),
        )
    }

    pub(crate) async fn mcp_status(&self, path: &str) -> u16 {
        self.mcp_request(path, "tools/list", json!({})).send().await.unwrap().status().as_u16()
    }

    /// The result, or the error.
    pub(crate) async fn mcp(&self, method: &str, params: Value) -> Value {
        let (_, response) = fetch(self.mcp_request("/mcp", method, params)).await;
        response.get("result").unwrap_or(&response["error"]).clone()
    }

    pub(crate) async fn tool(&self, name: &str, arguments: Value) -> Value {
        self.mcp("tools/call", json!({ "name": name, "arguments": arguments })).await
    }

    pub(crate) async fn tool_names(&self, path: &str) -> Vec<String> {
        let (_, response) = fetch(self.mcp_request(path, "tools/list", json!({}))).await;
        super::column(
            response["result"]["tools"].as_array().unwrap_or_else(|| panic!("{response}")),
            "/name",
        )
    }
}

#[track_caller]
pub(crate) fn text_in(result: &Value) -> &str {
    result["content"][0]["text"].as_str().unwrap_or_else(|| panic!("it has no text: {result}"))
}
