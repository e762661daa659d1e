//! A request's signature: HMAC-SHA1 of its field values, in the order of their names, and its body.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hmac::{Hmac, KeyInit, Mac};
use sha1::Sha1;

use crate::config::Credentials;
use crate::protocol::{FieldSink, Frame};

pub const ACCESS_KEY: &str = "AccessKey";
const SIGNATURE: &str = "Signature";
/// Older clients add this field after signing.
const UNIQUE_KEY_QUERY: &str = "_UNIQUE_KEY_QUERY";

/// A secret, with the work that depends on it alone already done.
#[derive(Clone)]
pub struct Key(Hmac<Sha1>);

impl Key {
    pub fn new(secret: &str) -> Self {
        Self(Hmac::new_from_slice(secret.as_bytes()).expect("HMAC takes a key of any length"))
    }

    fn digest(&self, frame: &Frame<'_>, unsigned: &str) -> Hmac<Sha1> {
        let signed =
            frame.fields.0.iter().filter(|(name, _)| name != SIGNATURE && name != unsigned);
        let mut fields: Vec<_> = signed.collect();
        fields.sort_by(|(a, _), (b, _)| a.cmp(b));
        // One piece is hashed much faster than many short ones.
        let mut values = Vec::with_capacity(512);
        fields.iter().for_each(|(_, value)| values.extend_from_slice(value.as_bytes()));
        self.0.clone().chain_update(values).chain_update(&frame.body)
    }

    pub fn has_signed(&self, frame: &Frame<'_>) -> bool {
        let mut claimed = [0; 21];
        let Some(Ok(len)) =
            frame.fields.get(SIGNATURE).map(|text| STANDARD.decode_slice(text, &mut claimed))
        else {
            return false;
        };
        let matches = |unsigned| self.digest(frame, unsigned).verify_slice(&claimed[..len]).is_ok();
        matches(SIGNATURE)
            || (frame.fields.get(UNIQUE_KEY_QUERY).is_some() && matches(UNIQUE_KEY_QUERY))
    }
}

/// Signs requests, if there are credentials to sign with.
#[derive(Clone, Default)]
pub struct Signer(Option<(String, Key)>);

impl std::fmt::Debug for Signer {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "Signer({:?})", self.0.as_ref().map(|(access_key, _)| access_key))
    }
}

impl Signer {
    pub fn new(credentials: Option<&Credentials>) -> Self {
        Self(credentials.map(|given| (given.access_key.clone(), Key::new(&given.secret_key))))
    }

    pub fn is_active(&self) -> bool {
        self.0.is_some()
    }

    /// A request that is passed on loses its first sender's signature.
    #[must_use]
    pub fn sign<'a>(&self, mut request: Frame<'a>) -> Frame<'a> {
        request.fields.0.retain(|(name, _)| name != ACCESS_KEY && name != SIGNATURE);
        if let Some((access_key, key)) = &self.0 {
            request.fields.put(ACCESS_KEY, access_key);
            let signature =
                STANDARD.encode(key.digest(&request, SIGNATURE).finalize().into_bytes());
            request.fields.put(SIGNATURE, &signature);
        }
        request
    }
}
