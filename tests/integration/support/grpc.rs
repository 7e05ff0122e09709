//! A caller of the admin API that speaks JSON. It knows `proto/`, and none of the server's code.

use std::sync::LazyLock;

use futures::{Stream, StreamExt};
use prost::Message;
use prost_reflect::{
    DescriptorPool, DynamicMessage, MessageDescriptor, MethodDescriptor, SerializeOptions,
};
use serde_json::{Value, json};
use tonic::{
    Status,
    codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder},
    transport::Channel,
};
use tonic_types::StatusExt;

use super::{ADMIN_TOKEN, repository, until};

pub(crate) static PROTOS: LazyLock<DescriptorPool> = LazyLock::new(|| {
    let root = repository().join("proto");
    let files = root.join("dispatchd/v1").read_dir().unwrap().map(|file| file.unwrap().path());
    let mut compiler = protox::Compiler::new([&root]).unwrap();
    compiler.include_source_info(true).open_files(files).unwrap().descriptor_pool()
});

pub(crate) fn methods() -> Vec<MethodDescriptor> {
    PROTOS.services().flat_map(|service| Vec::from_iter(service.methods())).collect()
}

#[derive(Clone)]
pub(crate) struct Grpc {
    pub(crate) url: String,
    pub(crate) channel: Channel,
    token: Option<String>,
}

impl Grpc {
    pub(crate) fn new(url: &str) -> Self {
        let channel = Channel::from_shared(url.replace("https:", "http:")).unwrap().connect_lazy();
        Self { url: url.to_owned(), channel, token: Some(ADMIN_TOKEN.to_owned()) }
    }

    pub(crate) fn with_token(&self, token: Option<&str>) -> Self {
        Self { token: token.map(str::to_owned), ..self.clone() }
    }

    /// On the wire, a unary call is a stream of one.
    pub(crate) async fn stream(
        &self,
        name: &str,
        request: Value,
    ) -> Result<impl Stream<Item = Result<Value, Status>> + Unpin + use<>, Status> {
        let method = methods().into_iter().find(|method| method.name() == name).unwrap();
        let mut request =
            tonic::Request::new(DynamicMessage::deserialize(method.input(), request).unwrap());
        if let Some(token) = &self.token {
            request
                .metadata_mut()
                .insert("authorization", format!("Bearer {token}").parse().unwrap());
        }
        let mut client = tonic::client::Grpc::new(self.channel.clone());
        client.ready().await.map_err(|error| Status::unavailable(error.to_string()))?;
        let path = format!("/{}/{name}", method.parent_service().full_name()).parse().unwrap();
        let replies = client.server_streaming(request, path, Dynamic(method.output())).await?;
        let options =
            SerializeOptions::new().skip_default_fields(false).stringify_64_bit_integers(false);
        Ok(replies.into_inner().map(move |reply| {
            Ok(reply?.serialize_with_options(serde_json::value::Serializer, &options).unwrap())
        }))
    }

    /// The first reply, or null if there is none.
    pub(crate) async fn attempt(&self, name: &str, request: Value) -> Result<Value, Status> {
        self.stream(name, request).await?.next().await.unwrap_or(Ok(Value::Null))
    }

    pub(crate) async fn call(&self, name: &str, request: Value) -> Value {
        self.attempt(name, request).await.unwrap_or_else(|status| panic!("{name}: {status}"))
    }

    /// The status's code, our own code and the message, on one line.
    pub(crate) async fn refusal(&self, name: &str, request: Value) -> String {
        let status = self.attempt(name, request).await.expect_err(name);
        let reason = status.get_details_error_info().map(|info| info.reason).unwrap_or_default();
        format!("{:?} {reason} {}", status.code(), status.message())
    }

    /// Every item of a list, a few at a time.
    pub(crate) async fn list(&self, name: &str, mut request: Value) -> Vec<Value> {
        let mut items = Vec::new();
        request["pageSize"] = 3.into();
        loop {
            let page = self.call(name, request.clone()).await;
            let listed = page.as_object().unwrap().values().find_map(Value::as_array).unwrap();
            assert!(listed.len() <= 3);
            items.extend(listed.clone());
            if page["nextPageToken"] == "" {
                return items;
            }
            request["pageToken"] = page["nextPageToken"].clone();
        }
    }

    /// Each audit record that matches as "subject agents operation target outcome", the oldest first.
    pub(crate) async fn audit(&self, filter: Value) -> Vec<String> {
        let records = self.list("ListAuditRecords", json!({ "filter": filter })).await;
        let line = |record: &Value| {
            let agents = Vec::from_iter(column(record["agents"].as_array().unwrap(), "")).join(">");
            let field = |name: &str| record[name].as_str().unwrap().to_owned();
            format!(
                "{} [{agents}] {} {} {}",
                field("subject"),
                field("operation"),
                field("target"),
                field("outcome")
            )
        };
        records.iter().rev().map(line).collect()
    }

    /// A new token, for someone who is given this role in this organization.
    pub(crate) async fn token(
        &self,
        org: &str,
        email: &str,
        role: &str,
        scopes: &[&str],
    ) -> String {
        let create = json!({ "organization": org, "subject": email, "scopes": scopes });
        let token = self.call("CreateToken", create).await["secret"].as_str().unwrap().to_owned();
        self.call("UpdateMember", json!({ "organization": org, "subject": email, "role": role }))
            .await;
        token
    }

    pub(crate) async fn store(&self, layer: &str, path: &str, content: &str) {
        self.call(
            "WriteResource",
            json!({ "layer": format!("LAYER_{layer}"), "path": path, "content": content }),
        )
        .await;
    }

    /// Waits until a job has had this many runs and none is open. Gives their states, the oldest first.
    pub(crate) async fn runs_closed(&self, job: &str, count: usize) -> Vec<String> {
        let mut runs = Vec::new();
        until(&format!("{job} has had {count} runs"), async || {
            runs = self.list("ListJobRuns", json!({ "name": job })).await;
            runs.len() >= count && runs.iter().all(|run| run.get("endTime").is_some())
        })
        .await;
        column(&runs, "/state").iter().rev().map(|state| state.replace("RUN_STATE_", "")).collect()
    }

    pub(crate) async fn grant(&self, name: &str, value: &str, origin: &str) {
        self.call("SetSecret", json!({ "name": name, "value": value, "origins": [origin] })).await;
        self.call("GrantSecret", json!({ "name": name, "app": "shop" })).await;
    }
}

/// The text at a JSON pointer in each item.
pub(crate) fn column(items: &[Value], pointer: &str) -> Vec<String> {
    items.iter().map(|item| item.pointer(pointer).unwrap().as_str().unwrap().to_owned()).collect()
}

#[derive(Clone)]
struct Dynamic(MessageDescriptor);

impl Codec for Dynamic {
    type Encode = DynamicMessage;
    type Decode = DynamicMessage;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        self.clone()
    }

    fn decoder(&mut self) -> Self {
        self.clone()
    }
}

impl Encoder for Dynamic {
    type Item = DynamicMessage;
    type Error = Status;

    fn encode(&mut self, item: DynamicMessage, bytes: &mut EncodeBuf<'_>) -> Result<(), Status> {
        item.encode(bytes).unwrap();
        Ok(())
    }
}

impl Decoder for Dynamic {
    type Item = DynamicMessage;
    type Error = Status;

    fn decode(&mut self, bytes: &mut DecodeBuf<'_>) -> Result<Option<DynamicMessage>, Status> {
        Ok(Some(DynamicMessage::decode(self.0.clone(), bytes).unwrap()))
    }
}
