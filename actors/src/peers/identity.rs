//! A process's key, and the mutual TLS in which each end proves that it holds its own.
//!
//! The keys are sent bare, as RFC 7250 has it. A certificate would add nothing: whether to trust a
//! key is for the store to say, after the handshake and before any frame.

use std::io;
use std::sync::Arc;

use ferryline_protocol::{Fingerprint, Random};
use rustls::client::AlwaysResolvesClientRawPublicKeys;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, aws_lc_rs, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{
    CertificateDer, PrivatePkcs8KeyDer, ServerName, SubjectPublicKeyInfoDer, UnixTime,
};
use rustls::server::AlwaysResolvesServerRawPublicKeys;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::sign::CertifiedKey;
use rustls::version::TLS13;
use rustls::{
    ClientConfig, DigitallySignedStruct, DistinguishedName, Error, PeerIncompatible, ServerConfig,
    SignatureScheme,
};
use sha2::{Digest, Sha256};
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};

use super::network::Socket;

/// Processes that differ in this fail the handshake, and so take turns.
const PROTOCOL: &[u8] = b"ferryline/1";
/// What comes before the 32 bytes of an Ed25519 key in PKCS #8, by RFC 8410.
const PKCS8_PREFIX: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";

pub type Secured = TlsStream<Box<dyn Socket>>;

/// A key pair.
pub struct Identity {
    /// That of its public key.
    pub fingerprint: Fingerprint,
    connector: TlsConnector,
    acceptor: TlsAcceptor,
}

fn fingerprint_of(key: &[u8]) -> Fingerprint {
    Fingerprint(Sha256::digest(key).into())
}

fn key_pair(random: &Random) -> Result<CertifiedKey, Error> {
    let secret = [(); 4].map(|()| random.next().to_le_bytes());
    let secret = PrivatePkcs8KeyDer::from([PKCS8_PREFIX, secret.as_flattened()].concat());
    let signer = aws_lc_rs::default_provider()
        .key_provider
        .load_private_key(secret.into())?;
    let public = signer
        .public_key()
        .ok_or(Error::NoCertificatesPresented)?
        .to_vec();
    Ok(CertifiedKey::new(vec![public.into()], signer))
}

impl Identity {
    /// `random` is a cryptographic generator, which the system seeds unless this is a simulation.
    pub fn new(random: &Random) -> Result<Self, Error> {
        Self::showing(key_pair(random)?)
    }

    fn showing(key: CertifiedKey) -> Result<Self, Error> {
        let provider = Arc::new(aws_lc_rs::default_provider());
        let (fingerprint, key) = (fingerprint_of(key.end_entity_cert()?), Arc::new(key));
        let verifier = Arc::new(AnyKey(provider.clone()));

        let mut client = ClientConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&[&TLS13])?
            .dangerous()
            .with_custom_certificate_verifier(verifier.clone())
            .with_client_cert_resolver(Arc::new(AlwaysResolvesClientRawPublicKeys::new(
                key.clone(),
            )));
        let mut server = ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&TLS13])?
            .with_client_cert_verifier(verifier)
            .with_cert_resolver(Arc::new(AlwaysResolvesServerRawPublicKeys::new(key)));
        (client.alpn_protocols, client.enable_sni) = (vec![PROTOCOL.into()], false);
        (server.alpn_protocols, server.send_tls13_tickets) = (vec![PROTOCOL.into()], 0);
        Ok(Self {
            fingerprint,
            connector: Arc::new(client).into(),
            acceptor: Arc::new(server).into(),
        })
    }

    /// Also gives the key that the other end has proved to hold.
    pub async fn connect(&self, socket: Box<dyn Socket>) -> io::Result<(Secured, Fingerprint)> {
        let name = ServerName::try_from("peer").map_err(io::Error::other)?;
        with_key(self.connector.connect(name, socket).await?.into())
    }

    /// The same for the end that listens.
    pub async fn accept(&self, socket: Box<dyn Socket>) -> io::Result<(Secured, Fingerprint)> {
        with_key(self.acceptor.accept(socket).await?.into())
    }
}

fn with_key(stream: Secured) -> io::Result<(Secured, Fingerprint)> {
    let (_, session) = stream.get_ref();
    let key = session
        .peer_certificates()
        .and_then(<[_]>::first)
        .filter(|_| session.alpn_protocol() == Some(PROTOCOL));
    let key = key
        .map(|key| fingerprint_of(key))
        .ok_or_else(|| io::Error::other("it speaks another protocol"))?;
    Ok((stream, key))
}

/// Takes any key whose holder signs the handshake.
#[derive(Debug)]
struct AnyKey(Arc<CryptoProvider>);

/// What the two traits have alike.
macro_rules! verify_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer<'_>,
            _: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            Err(PeerIncompatible::Tls12NotOffered.into())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            key: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            let (key, algorithms) = (
                SubjectPublicKeyInfoDer::from(&key[..]),
                &self.0.signature_verification_algorithms,
            );
            verify_tls13_signature_with_raw_key(message, &key, signature, algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            vec![SignatureScheme::ED25519]
        }

        fn requires_raw_public_keys(&self) -> bool {
            true
        }
    };
}

impl ServerCertVerifier for AnyKey {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    verify_signatures!();
}

impl ClientCertVerifier for AnyKey {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        Ok(ClientCertVerified::assertion())
    }

    verify_signatures!();
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The key that each end takes the other to hold.
    async fn meet(caller: &Identity, listener: &Identity) -> [Option<Fingerprint>; 2] {
        let (near, far) = tokio::io::duplex(1 << 16);
        let ends = tokio::join!(
            caller.connect(Box::new(near)),
            listener.accept(Box::new(far))
        );
        [ends.0, ends.1].map(|end| end.ok().map(|(_, key)| key))
    }

    #[tokio::test]
    async fn showing_the_key_of_another_proves_nothing() {
        let random = Random::new(None);
        let [member, own] = [(); 2].map(|()| key_pair(&random).unwrap());
        let impostor = Identity::showing(CertifiedKey::new(member.cert.clone(), own.key)).unwrap();
        let (member, other) = (
            Identity::showing(member).unwrap(),
            Identity::new(&random).unwrap(),
        );
        assert_eq!(
            meet(&member, &other).await,
            [Some(other.fingerprint), Some(member.fingerprint)]
        );
        assert_eq!(meet(&impostor, &other).await[1], None);
        assert_eq!(meet(&other, &impostor).await[0], None);
    }
}
