//! Sources over TLS, with certificates from an authority of the test's own.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use fanwire_testkit::{Authority, Broker, Node, Port, Role, Stack, Terminal, shared, unique};
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

use super::{await_log, expect, feed, numbered, pass_through, subscriber};

/// Ends TLS in front of a shared broker, which has none of its own.
async fn tls_in_front_of(broker: SocketAddr, certificate: &Path, key: &Path) -> Result<SocketAddr> {
    let config = ServerConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(
            vec![CertificateDer::from_pem_file(certificate)?],
            PrivateKeyDer::from_pem_file(key)?,
        )?;
    let (acceptor, listener) =
        (TlsAcceptor::from(Arc::new(config)), TcpListener::bind("127.0.0.1:0").await?);
    let address = listener.local_addr()?;
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let handshake = acceptor.accept(socket);
            tokio::spawn(async move {
                let (mut outside, mut inside) =
                    (handshake.await?, TcpStream::connect(broker).await?);
                tokio::io::copy_bidirectional(&mut outside, &mut inside).await
            });
        }
    });
    Ok(address)
}

#[tokio::test]
async fn amqps_trusts_a_private_authority_only_once_it_is_named() -> Result<()> {
    let authority = Authority::new()?;
    let [ca, certificate, key] = authority.files();
    for (broker, url) in
        [(Broker::RabbitMq, shared::rabbitmq()), (Broker::Artemis, shared::artemis())]
    {
        let plain = url.split(['@', '/']).nth(3).unwrap();
        let secure = tls_in_front_of(plain.parse()?, &certificate, &key).await?;
        let url = url.replace(plain, &secure.to_string()).replace("amqp:", "amqps:");
        let (stack, source) = (Stack::embedded(), broker.source(&url, &unique("raw")));
        let node = Node::start(Role::All, &pass_through(&stack, &source)).await?;
        let mut client = subscriber(&node, "all:**").await?;
        await_log(&node, "UnknownIssuer").await?;

        node.configure(&pass_through(&stack, &format!("{source}\nca_file = {ca:?}")))?;
        await_log(&node, "consuming").await?;
        feed(&node, "raw", &numbered(0..3).join("\n")).await?;
        expect(&mut client, &numbered(0..3)).await?;
    }
    Ok(())
}

#[tokio::test]
async fn terminals_must_use_tls_and_are_shown_a_renewed_certificate() -> Result<()> {
    let (authority, port) = (Authority::new()?, Port::reserve()?);
    let [_, certificate, key] = authority.files();
    let source = Terminal::source(port.address());
    let source = format!("{source}\ncert_file = {certificate:?}\nprivate_key_file = {key:?}");
    let node = Node::start(Role::All, &pass_through(&Stack::embedded(), &source)).await?;
    let mut client = subscriber(&node, "all:**").await?;
    let messages = numbered(0..3);

    let mut plain = Terminal::open(port.address()).await?;
    plain.send(format!("{}\n{}\n", fanwire_testkit::TERMINAL_KEY, messages[0])).await?;
    let _an_alert_or_a_reset = plain.hang_up().await;
    feed(&node, "raw", &messages[1]).await?;
    // `feed` trusts nothing but the certificate that is in the file now.
    authority.renew()?;
    feed(&node, "raw", &messages[2]).await?;
    expect(&mut client, &messages[1..]).await
}
