//! The certificate authority that one sandbox trusts, and nothing else does. Its key never leaves this process.

use std::sync::Arc;

use dispatchd_domain::{Code, Error, Result};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};
use rustls::{ServerConfig, crypto::aws_lc_rs, pki_types::PrivatePkcs8KeyDer};
use tokio_rustls::TlsAcceptor;

pub(crate) struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    pub(crate) fn new() -> Result<Self> {
        let mut own = CertificateParams::default();
        own.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        own.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        own.distinguished_name.push(DnType::CommonName, "dispatchd sandbox");
        KeyPair::generate()
            .and_then(|key| CertifiedIssuer::self_signed(own, key))
            .map(Self)
            .map_err(failed)
    }

    pub(crate) fn pem(&self) -> String {
        self.0.pem()
    }

    /// Answers TLS as `host`.
    pub(crate) fn acceptor(&self, host: &str) -> Result<TlsAcceptor> {
        let mut leaf =
            CertificateParams::new([host.trim_matches(['[', ']']).to_owned()]).map_err(failed)?;
        leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        // Python refuses one without.
        leaf.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate().map_err(failed)?;
        let chain = vec![leaf.signed_by(&key, &self.0).map_err(failed)?.into()];
        let key = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
        let config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .and_then(|config| config.with_no_client_auth().with_single_cert(chain, key))
            .map_err(failed)?;
        Ok(Arc::new(config).into())
    }
}

fn failed(error: impl std::fmt::Display) -> Error {
    Code::Internal.because(format!("A certificate cannot be made: {error}"))
}
