//! One conversation with the app `shop`, whose model calls the tools that a test names.

use serde_json::{Value, json};

use super::{Client, Engine, Fake, Site, answer, message_in, unique};

pub(crate) struct Talk {
    shop: Client,
    pub(crate) context: String,
}

impl Client {
    pub(crate) fn talk(&self) -> Talk {
        Talk { shop: self.app("shop"), context: unique() }
    }
}

/// What makes the fake call a tool.
pub(crate) fn calling(tool: &str, input: Value) -> String {
    format!("call {tool} {input}")
}

impl Talk {
    /// The same conversation, through another server.
    pub(crate) fn through(&self, server: &Client) -> Self {
        Self { context: self.context.clone(), ..server.talk() }
    }

    /// Gives the task.
    pub(crate) async fn say(&self, text: &str) -> Value {
        self.shop.send(message_in(&self.context, text)).await
    }

    /// Gives what the model is told.
    pub(crate) async fn call(&self, tool: &str, input: Value) -> String {
        let task = self.say(&calling(tool, input)).await;
        let told = answer(&task);
        told[1..told.len() - 1].trim_end().to_owned()
    }

    pub(crate) async fn bash(&self, command: &str) -> String {
        self.call("bash", json!({ "command": command })).await
    }

    pub(crate) async fn code(&self, code: &str) -> String {
        self.call("run-code", json!({ "code": code })).await
    }
}

impl Site {
    /// [`Site::with_fake`], with more for the front matter of `shop` and more for `dispatchd.yaml`.
    pub(crate) async fn with_tools(engine: Engine, fake: &Fake, app: &str, config: &str) -> Self {
        let mut site = Self::with_fake(engine, fake).await;
        site.configure("openai-compatible", "", config).app("shop", app);
        site
    }

    /// The script action `name`, with this body and more keys.
    pub(crate) fn script(&self, name: &str, keys: &str, body: &str) -> &Self {
        let source = format!("export default async (input, ctx) => {{\n{body}\n}};\n");
        self.write(&format!("apps/shop/actions/{name}.js"), source)
            .action(name, &format!("script: {name}.js\n{keys}"))
    }
}
