//! A client of the admin API.

use std::{sync::LazyLock, time::Duration};

use dispatchd_domain::{Code, Result, cause_chain};
use dispatchd_identity::ACT_AS;
use prost_reflect::{DescriptorPool, DynamicMessage, SerializeOptions};
use serde_json::Value;
use tonic::{
    Request, Status,
    metadata::AsciiMetadataValue,
    service::{Interceptor, interceptor::InterceptedService},
    transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity},
};

use crate::{
    DESCRIPTORS,
    v1::{
        agent_service_client::AgentServiceClient, approval_service_client::ApprovalServiceClient,
        audit_service_client::AuditServiceClient, channel_service_client::ChannelServiceClient,
        event_service_client::EventServiceClient, identity_service_client::IdentityServiceClient,
        job_service_client::JobServiceClient, resource_service_client::ResourceServiceClient,
        task_service_client::TaskServiceClient, vault_service_client::VaultServiceClient,
    },
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const PING: Duration = Duration::from_secs(5);
const MAX_REPLY_BYTES: usize = 1 << 30;

/// A server, and who is calling it. Certificates and keys are PEM.
#[derive(Default)]
pub struct Target {
    pub url: String,
    pub token: Option<String>,
    pub act_as: Option<String>,
    /// What to trust in place of the system's authorities.
    pub ca: Option<Vec<u8>>,
    /// A certificate and its key.
    pub identity: Option<(Vec<u8>, Vec<u8>)>,
}

pub struct Connection {
    channel: Channel,
    credential: Credential,
}

#[derive(Clone)]
pub struct Credential(Vec<(&'static str, AsciiMetadataValue)>);

impl Interceptor for Credential {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        for (name, value) in &self.0 {
            request.metadata_mut().insert(*name, value.clone());
        }
        Ok(request)
    }
}

macro_rules! clients {
    ($($service:ident: $client:ident,)*) => {$(
        pub fn $service(&self) -> $client<InterceptedService<Channel, Credential>> {
            $client::with_interceptor(self.channel.clone(), self.credential.clone())
                .max_decoding_message_size(MAX_REPLY_BYTES)
        }
    )*};
}

impl Connection {
    pub async fn open(target: Target) -> Result<Self> {
        let url = target.url.clone();
        let (endpoint, credential) = Self::prepare(target)?;
        let channel = endpoint.connect().await.map_err(|error| {
            Code::Unreachable.because(format!("{url} did not answer: {}. Check the port, and whether it takes http:// or https://.", cause_chain(&error)))
        })?;
        Ok(Self { channel, credential })
    }

    /// One that is kept: it connects when it is used, and again if its server has vanished.
    pub(crate) fn lazy(target: Target) -> Result<Self> {
        let (endpoint, credential) = Self::prepare(target)?;
        let endpoint = endpoint
            .http2_keep_alive_interval(PING)
            .keep_alive_timeout(PING)
            .keep_alive_while_idle(true);
        Ok(Self { channel: endpoint.connect_lazy(), credential })
    }

    fn prepare(target: Target) -> Result<(Endpoint, Credential)> {
        let Target { url, token, act_as, ca, identity } = target;
        let mut credential = Credential(Vec::new());
        for (name, value) in
            [("authorization", token.map(|token| format!("Bearer {token}"))), (ACT_AS, act_as)]
        {
            let Some(value) = value else { continue };
            let mut value = AsciiMetadataValue::try_from(value.as_bytes()).map_err(|_| {
                Code::InvalidInput.because("A token or an email holds a control character.")
            })?;
            value.set_sensitive(true);
            credential.0.push((name, value));
        }

        let unusable = |error: &(dyn std::error::Error + 'static)| {
            Code::Misconfigured.because(format!("{url} cannot be used: {}", cause_chain(error)))
        };
        let mut endpoint = Channel::from_shared(url.clone()).map_err(|error| unusable(&error))?;
        if url.starts_with("https://") {
            let tls = match ca {
                Some(ca) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(ca)),
                None => ClientTlsConfig::new().with_native_roots(),
            };
            let identity = identity.map(|(certificate, key)| Identity::from_pem(certificate, key));
            let tls =
                identity.into_iter().fold(tls.timeout(CONNECT_TIMEOUT), ClientTlsConfig::identity);
            endpoint = endpoint.tls_config(tls).map_err(|error| unusable(&error))?;
        } else if ca.is_some() || identity.is_some() {
            let cause = format!(
                "A certificate is given, but {url} would be used without TLS. Write https://."
            );
            return Err(Code::InvalidInput.because(cause));
        }
        Ok((endpoint.connect_timeout(CONNECT_TIMEOUT), credential))
    }

    clients! {
        agents: AgentServiceClient,
        approvals: ApprovalServiceClient,
        audit: AuditServiceClient,
        channels: ChannelServiceClient,
        events: EventServiceClient,
        identity: IdentityServiceClient,
        jobs: JobServiceClient,
        resources: ResourceServiceClient,
        tasks: TaskServiceClient,
        vault: VaultServiceClient,
    }
}

/// A message in proto3's JSON, with every field present and with numbers as numbers.
pub fn to_json<M: prost::Name>(message: &M) -> Result<Value> {
    static POOL: LazyLock<Option<DescriptorPool>> =
        LazyLock::new(|| DescriptorPool::decode(DESCRIPTORS).ok());
    let options =
        SerializeOptions::new().skip_default_fields(false).stringify_64_bit_integers(false);
    let convert = || {
        let descriptor = POOL.as_ref()?.get_message_by_name(&M::full_name())?;
        let dynamic =
            DynamicMessage::decode(descriptor, message.encode_to_vec().as_slice()).ok()?;
        dynamic.serialize_with_options(serde_json::value::Serializer, &options).ok()
    };
    convert()
        .ok_or_else(|| Code::Internal.because(format!("A {} cannot be written as JSON.", M::NAME)))
}
