//! Serving the admin API, with reflection and health.

use std::{sync::Arc, time::Duration};

use dispatchd_admin::Admin;
use dispatchd_domain::{Code, Error, Result, cause_chain};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tonic::{
    service::Routes,
    transport::{Certificate, Identity, Server, ServerTlsConfig, server::TcpIncoming},
};
use tonic_health::{ServingStatus, server::HealthReporter};

use crate::{
    DESCRIPTORS,
    services::Api,
    v1::{
        agent_service_server::{self as agent, AgentServiceServer},
        approval_service_server::{self as approval, ApprovalServiceServer},
        audit_service_server::{self as audit, AuditServiceServer},
        channel_service_server::{self as channel, ChannelServiceServer},
        event_service_server::{self as event, EventServiceServer},
        identity_service_server::{self as identity, IdentityServiceServer},
        job_service_server::{self as job, JobServiceServer},
        resource_service_server::{self as resource, ResourceServiceServer},
        task_service_server::{self as task, TaskServiceServer},
        vault_service_server::{self as vault, VaultServiceServer},
    },
};

/// The empty name stands for the whole server.
const SERVICES: [&str; 11] = [
    "",
    agent::SERVICE_NAME,
    approval::SERVICE_NAME,
    audit::SERVICE_NAME,
    channel::SERVICE_NAME,
    event::SERVICE_NAME,
    identity::SERVICE_NAME,
    job::SERVICE_NAME,
    resource::SERVICE_NAME,
    task::SERVICE_NAME,
    vault::SERVICE_NAME,
];

/// The size of a request that carries no message for an agent, and the room beside one that does.
const SMALL_REQUEST_BYTES: usize = 256 << 10;
const HEALTH_POLL: Duration = Duration::from_secs(2);
/// Finds a client that has vanished in the middle of a stream.
const KEEP_ALIVE: Duration = Duration::from_secs(60);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Control {
    pub admin: Arc<Admin>,
    /// A node without the `control` role serves only `beside`, and its health.
    pub serves_admin: bool,
    /// Other services on the same port.
    pub beside: Routes,
    pub tls: Option<ServerTls>,
    /// Whether to take only the data folder's token. Beside a port with TLS, a plain one on
    /// loopback serves the command line, and must not be a way round client certificates.
    pub local_only: bool,
    pub stopping: CancellationToken,
}

/// Each is PEM.
pub struct ServerTls {
    pub certificate: Vec<u8>,
    pub key: Vec<u8>,
    /// With it, a client must show a certificate that it has signed, as well as a token.
    pub client_ca: Option<Vec<u8>>,
}

impl Control {
    /// Gives the running server, which ends once `stopping` is canceled and its calls are answered.
    pub fn serve(self, listener: TcpListener) -> Result<impl Future<Output = Result<()>>> {
        let mut server = Server::builder().http2_keepalive_interval(Some(KEEP_ALIVE));
        if let Some(tls) = &self.tls {
            server = server.tls_config(tls.config()).map_err(|error| {
                let cause = cause_chain(&error);
                Code::Misconfigured
                    .because(format!("The gRPC certificate, key or CA cannot be used: {cause}"))
            })?;
        }
        let (health, health_service) = tonic_health::server::health_reporter();
        let router = server.add_routes(self.routes()?.add_service(health_service));
        let incoming = TcpIncoming::from(listener).with_nodelay(Some(true));
        Ok(async move {
            let serving = router.serve_with_incoming_shutdown(incoming, self.report_health(health));
            serving.await.map_err(|error| broken(&error))
        })
    }

    fn routes(&self) -> Result<Routes> {
        if !self.serves_admin {
            return Ok(self.beside.clone());
        }
        let api = Api {
            admin: self.admin.clone(),
            local_only: self.local_only,
            stopping: self.stopping.clone(),
        };
        let (small, big) = (SMALL_REQUEST_BYTES, SMALL_REQUEST_BYTES + self.admin.request_bytes());
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
                // So that a client can print an error's details.
                .register_encoded_file_descriptor_set(tonic_types::pb::FILE_DESCRIPTOR_SET)
        };
        Ok(self
            .beside
            .clone()
            .add_service(AgentServiceServer::new(api.clone()).max_decoding_message_size(big))
            .add_service(EventServiceServer::new(api.clone()).max_decoding_message_size(big))
            .add_service(ResourceServiceServer::new(api.clone()).max_decoding_message_size(big))
            .add_service(ApprovalServiceServer::new(api.clone()).max_decoding_message_size(small))
            .add_service(AuditServiceServer::new(api.clone()).max_decoding_message_size(small))
            .add_service(ChannelServiceServer::new(api.clone()).max_decoding_message_size(small))
            .add_service(IdentityServiceServer::new(api.clone()).max_decoding_message_size(small))
            .add_service(JobServiceServer::new(api.clone()).max_decoding_message_size(small))
            .add_service(TaskServiceServer::new(api.clone()).max_decoding_message_size(small))
            .add_service(VaultServiceServer::new(api).max_decoding_message_size(small))
            .add_service(reflection().build_v1().map_err(|error| broken(&error))?)
            .add_service(reflection().build_v1alpha().map_err(|error| broken(&error))?))
    }

    /// Says the same as `/readyz`, until the node is stopping.
    async fn report_health(&self, health: HealthReporter) {
        let mut said = None;
        loop {
            let is_ready = !self.stopping.is_cancelled() && self.admin.ready().await.is_ok();
            let status = if is_ready { ServingStatus::Serving } else { ServingStatus::NotServing };
            if said.replace(status) != Some(status) {
                for service in SERVICES {
                    health.set_service_status(service, status).await;
                }
            }
            if self.stopping.is_cancelled() && !is_ready {
                return;
            }
            self.stopping.run_until_cancelled(tokio::time::sleep(HEALTH_POLL)).await;
        }
    }
}

impl ServerTls {
    fn config(&self) -> ServerTlsConfig {
        let identity = Identity::from_pem(&self.certificate, &self.key);
        let config = ServerTlsConfig::new().identity(identity).timeout(HANDSHAKE_TIMEOUT);
        self.client_ca
            .iter()
            .map(Certificate::from_pem)
            .fold(config, ServerTlsConfig::client_ca_root)
    }
}

fn broken(error: &(dyn std::error::Error + 'static)) -> Error {
    Code::Internal.because(format!("gRPC cannot be served: {}", cause_chain(error)))
}
