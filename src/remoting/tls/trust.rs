//! Which certificates of the other end are accepted, by Java's rules.
//!
//! No name is checked: routes carry bare addresses, and RocketMQ's certificates name none of them.
//! The other end always has to prove that it has the key of the certificate that it shows.

use std::io;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{
    CertificateDer, ServerName, SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer,
    TrustAnchor, UnixTime,
};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{CertificateError, DigitallySignedStruct, DistinguishedName, Error, SignatureScheme};
use webpki::{EndEntityCert, KeyUsage, RawPublicKeyEntity};
use x509_cert::der::{AnyRef, Decode, Encode};
use x509_cert::{Certificate, Version};

use super::keys;
use crate::config::TlsFiles;

#[derive(Debug)]
pub struct Trust {
    /// Both are empty if any certificate will do.
    trusted: Vec<CertificateDer<'static>>,
    anchors: Vec<TrustAnchor<'static>>,
    is_mandatory: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

fn bad_encoding<E>(_: E) -> Error {
    CertificateError::BadEncoding.into()
}

impl Trust {
    pub fn load(files: &TlsFiles, is_mandatory: bool) -> io::Result<Arc<Self>> {
        let (mut trusted, mut anchors) = Default::default();
        if let Some(path) = &files.trusted {
            (trusted, anchors) = keys::in_file(path, || {
                let trusted = keys::certificates(path)?;
                let anchor =
                    |one| webpki::anchor_from_trusted_cert(one).map(|anchor| anchor.to_owned());
                let anchors = trusted.iter().map(anchor).collect::<Result<_, _>>()?;
                Ok((trusted, anchors))
            })?;
        }
        let algorithms = keys::provider().signature_verification_algorithms;
        Ok(Arc::new(Self { trusted, anchors, is_mandatory, algorithms }))
    }

    fn check(
        &self,
        shown: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
        usage: KeyUsage,
    ) -> Result<(), Error> {
        if self.trusted.is_empty() {
            return Ok(());
        }
        let certificate = Certificate::from_der(shown).map_err(bad_encoding)?;
        let validity = certificate.tbs_certificate().validity();
        if now.as_secs() < validity.not_before.to_unix_duration().as_secs() {
            return Err(CertificateError::NotValidYet.into());
        }
        if now.as_secs() > validity.not_after.to_unix_duration().as_secs() {
            return Err(CertificateError::Expired.into());
        }
        if self.trusted.contains(shown) {
            return Ok(());
        }
        if certificate.tbs_certificate().version() == Version::V1 {
            let is_signed = self.has_signed(&certificate).map_err(bad_encoding)?;
            return is_signed.then_some(()).ok_or(CertificateError::UnknownIssuer.into());
        }
        let verified = EndEntityCert::try_from(shown).and_then(|end| {
            end.verify_for_usage(
                self.algorithms.all,
                &self.anchors,
                intermediates,
                now,
                usage,
                None,
                None,
            )
            .map(drop)
        });
        verified.map_err(|error| match error {
            webpki::Error::UnknownIssuer => CertificateError::UnknownIssuer.into(),
            other => CertificateError::Other(rustls::OtherError(Arc::new(other))).into(),
        })
    }

    /// For version 1, which webpki refuses and the commands of RocketMQ's guide make. Such a
    /// certificate has no extensions to check, and must come straight from a trusted authority.
    fn has_signed(&self, certificate: &Certificate) -> Result<bool, x509_cert::der::Error> {
        let (content, scheme) =
            (certificate.tbs_certificate(), certificate.signature_algorithm().to_der()?);
        let (signed, issuer) = (content.to_der()?, content.issuer().to_der()?);
        let (scheme, issuer) =
            (AnyRef::from_der(&scheme)?.value(), AnyRef::from_der(&issuer)?.value());
        let algorithms =
            self.algorithms.all.iter().filter(|algorithm| *algorithm.signature_alg_id() == *scheme);
        for (authority, anchor) in self.trusted.iter().zip(&self.anchors) {
            if *anchor.subject == *issuer
                && anchor.name_constraints.is_none()
                && verifies(
                    &keys::public_key(authority)?,
                    algorithms.clone(),
                    &signed,
                    certificate.signature().raw_bytes(),
                )
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn check_tls12(
        &self,
        message: &[u8],
        shown: &[u8],
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let of_scheme =
            self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        let key = keys::public_key(shown).map_err(bad_encoding)?;
        verifies(
            &key,
            of_scheme.flat_map(|(_, algorithms)| *algorithms),
            message,
            signed.signature(),
        )
        .then(HandshakeSignatureValid::assertion)
        .ok_or(CertificateError::BadSignature.into())
    }
}

fn verifies<'a>(
    key: &SubjectPublicKeyInfoDer<'_>,
    mut algorithms: impl Iterator<Item = &'a &'static dyn SignatureVerificationAlgorithm>,
    message: &[u8],
    signature: &[u8],
) -> bool {
    RawPublicKeyEntity::try_from(key).is_ok_and(|key| {
        algorithms.any(|algorithm| key.verify_signature(*algorithm, message, signature).is_ok())
    })
}

/// The methods that the verifiers of clients and of servers have in common.
macro_rules! signature_methods {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            shown: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            self.check_tls12(message, shown, signed)
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            shown: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            let key = keys::public_key(shown).map_err(bad_encoding)?;
            verify_tls13_signature_with_raw_key(message, &key, signed, &self.algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.algorithms.supported_schemes()
        }
    };
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        shown: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        _name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.check(shown, intermediates, now, KeyUsage::server_auth())
            .map(|()| ServerCertVerified::assertion())
    }

    signature_methods!();
}

impl ClientCertVerifier for Trust {
    fn client_auth_mandatory(&self) -> bool {
        self.is_mandatory
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        shown: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.check(shown, intermediates, now, KeyUsage::client_auth())
            .map(|()| ClientCertVerified::assertion())
    }

    signature_methods!();
}
