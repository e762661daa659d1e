//! Certificates and private keys, from PEM files or made up.

use std::error::Error;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::{fs, io};

use pkcs8::der::asn1::OctetStringRef;
use pkcs8::der::{AnyRef, Decode, Reader};
use pkcs8::{AlgorithmIdentifierRef, EncryptedPrivateKeyInfoRef, ObjectIdentifier};
use rc4::{KeyInit, Rc4, StreamCipher};
use rustls::crypto::CryptoProvider;
use rustls::crypto::ring::sign::any_supported_type;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{
    CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer, SubjectPublicKeyInfoDer,
};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use sha1::{Digest, Sha1};
use x509_cert::Certificate;
use x509_cert::der::Encode;

use crate::config::Password;

type Failure = Box<dyn Error + Send + Sync>;

/// What RocketMQ's guide to TLS has its readers encrypt their keys with.
const PBE_SHA1_RC4_128: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.12.1.1");
const ENCRYPTED_BEGIN: &str = "-----BEGIN ENCRYPTED PRIVATE KEY-----";
const WRONG_PASSWORD: &str = "its keyPassword is missing or wrong";

#[expect(
    deprecated,
    reason = "ring has no post-quantum key exchange, but is small and quick to build"
)]
pub fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

pub fn in_file<T>(path: &Path, read: impl FnOnce() -> Result<T, Failure>) -> io::Result<T> {
    read().map_err(|cause| {
        io::Error::other(format!("cannot use {} for TLS: {cause}", path.display()))
    })
}

pub fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, Failure> {
    let all: Vec<_> = CertificateDer::pem_slice_iter(&fs::read(path)?).collect::<Result<_, _>>()?;
    if all.is_empty() { Err("it holds no PEM certificate".into()) } else { Ok(all) }
}

/// Unlike rustls, this reads certificates of version 1 too.
pub fn public_key(
    certificate: &[u8],
) -> Result<SubjectPublicKeyInfoDer<'static>, x509_cert::der::Error> {
    Ok(Certificate::from_der(certificate)?
        .tbs_certificate()
        .subject_public_key_info()
        .to_der()?
        .into())
}

pub fn load(chain: &Path, key: &Path, password: &Password) -> io::Result<CertifiedKey> {
    let signer = in_file(key, || {
        Ok(any_supported_type(&private_key(&fs::read_to_string(key)?, &password.0)?)?)
    })?;
    in_file(chain, || {
        let chain = certificates(chain)?;
        if signer.public_key() != Some(public_key(&chain[0])?) {
            return Err(
                format!("its first certificate is not for the key in {}", key.display()).into()
            );
        }
        Ok(CertifiedKey::new(chain, signer))
    })
}

/// Made at the first handshake, so that a server which sees none does not pay for it.
#[derive(Debug, Default)]
pub struct SelfSigned(OnceLock<Option<Arc<CertifiedKey>>>);

impl ResolvesServerCert for SelfSigned {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let make = || {
            self_signed().inspect_err(|error| tracing::error!(%error, "cannot make a certificate"))
        };
        self.0.get_or_init(|| make().ok().map(Arc::new)).clone()
    }
}

fn self_signed() -> io::Result<CertifiedKey> {
    let made =
        rcgen::generate_simple_self_signed(["localhost".to_owned()]).map_err(io::Error::other)?;
    let key = PrivatePkcs8KeyDer::from(made.signing_key.serialize_der());
    let signer = any_supported_type(&key.into()).map_err(io::Error::other)?;
    Ok(CertifiedKey::new(vec![made.cert.der().clone()], signer))
}

fn private_key(text: &str, password: &str) -> Result<PrivateKeyDer<'static>, Failure> {
    if !text.contains(ENCRYPTED_BEGIN) {
        return Ok(PrivateKeyDer::from_pem_slice(text.as_bytes())?);
    }
    // The reader passes over sections that it does not know.
    let relabelled = text.replace("ENCRYPTED PRIVATE KEY", "PRIVATE KEY");
    let encrypted = PrivatePkcs8KeyDer::from_pem_slice(relabelled.as_bytes())?;
    let key = decrypt(encrypted.secret_pkcs8_der(), password)?;
    pkcs8::PrivateKeyInfoRef::from_der(&key).map_err(|_| WRONG_PASSWORD)?;
    Ok(PrivatePkcs8KeyDer::from(key).into())
}

fn decrypt(encrypted: &[u8], password: &str) -> Result<Vec<u8>, Failure> {
    let (scheme, data) = AnyRef::from_der(encrypted)?.sequence(|fields| {
        Ok::<_, pkcs8::der::Error>((
            AlgorithmIdentifierRef::decode(fields)?,
            fields.decode::<&OctetStringRef>()?,
        ))
    })?;
    if scheme.oid == PBE_SHA1_RC4_128 {
        let (salt, rounds) = scheme.parameters_any()?.sequence(|fields| {
            Ok::<_, pkcs8::der::Error>((fields.decode::<&OctetStringRef>()?, fields.decode()?))
        })?;
        let mut key = data.as_bytes().to_vec();
        Rc4::new_from_slice(&pkcs12_key(password, salt.as_bytes(), rounds)[..16])?
            .apply_keystream(&mut key);
        return Ok(key);
    }
    let info = EncryptedPrivateKeyInfoRef::from_der(encrypted)
        .ok()
        .filter(|info| info.encryption_algorithm.pbes2().is_some());
    let info = info.ok_or(
        "its encryption is not supported; convert it with `openssl pkcs8 -topk8 -v2 aes256`",
    )?;
    Ok(info.decrypt(password).map_err(|_| WRONG_PASSWORD)?.as_bytes().to_vec())
}

/// The first block of RFC 7292, appendix B.2.
fn pkcs12_key(password: &str, salt: &[u8], rounds: u32) -> [u8; 20] {
    let password: Vec<_> = password.encode_utf16().chain([0]).flat_map(u16::to_be_bytes).collect();
    let mut input = vec![1; 64];
    for part in [salt, &password] {
        input.extend(part.iter().cycle().take(part.len().next_multiple_of(64)));
    }
    (1..rounds).fold(Sha1::digest(input), |hash, _| Sha1::digest(hash)).into()
}
