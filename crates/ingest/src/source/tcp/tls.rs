//! The certificate that terminals are shown, which follows its files.

use std::sync::Arc;
use std::time::SystemTime;

use anyhow::Context;
use fanwire_config::TlsFiles;
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;
use tracing::{info, warn};

pub struct Certificate {
    files: TlsFiles,
    modified: [Option<SystemTime>; 2],
    acceptor: TlsAcceptor,
}

impl Certificate {
    pub fn load(files: &TlsFiles) -> anyhow::Result<Self> {
        Ok(Self { modified: modified(files), acceptor: read(files)?, files: files.clone() })
    }

    /// A renewal takes effect with the next connection, and drops none.
    pub fn acceptor(&mut self) -> TlsAcceptor {
        let modified = modified(&self.files);
        if std::mem::replace(&mut self.modified, modified) != modified {
            match read(&self.files) {
                Ok(acceptor) => {
                    info!("loaded a new certificate");
                    self.acceptor = acceptor;
                }
                Err(error) => warn!("keeping the last certificate: {error:#}"),
            }
        }
        self.acceptor.clone()
    }
}

fn modified(files: &TlsFiles) -> [Option<SystemTime>; 2] {
    [&files.certificate, &files.private_key].map(|path| path.metadata().ok()?.modified().ok())
}

fn read(TlsFiles { certificate, private_key }: &TlsFiles) -> anyhow::Result<TlsAcceptor> {
    let chain = CertificateDer::pem_file_iter(certificate)
        .and_then(Iterator::collect)
        .with_context(|| format!("cannot read {}", certificate.display()))?;
    let key = PrivateKeyDer::from_pem_file(private_key)
        .with_context(|| format!("cannot read {}", private_key.display()))?;
    let config = ServerConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, key);
    let config = config.context("`cert_file` and `private_key_file` are not a usable pair")?;
    Ok(Arc::new(config).into())
}
