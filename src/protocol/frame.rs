//! A request or a reply, apart from its bytes.

use std::borrow::Cow;
use std::fmt::Display;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Fields, ReadHeader, WriteHeader, encode_head, request, response};
use crate::fastjson;

/// The release that we answer as, 5.5.1. Clients turn features on by this number.
pub const VERSION: i32 = 515;

/// JSON objects and lists in a body. A heartbeat has three for each subscription.
const MAX_REQUEST_OBJECTS: usize = 1 << 16;
/// The same in a reply or a registration, where a frame full of topics has about 200,000.
pub(super) const MAX_TABLE_OBJECTS: usize = 1 << 18;

pub(super) const REPLY_FLAG: i32 = 1;
pub(super) const ONE_WAY_FLAG: i32 = 2;

/// How a frame's header is written.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Encoding {
    #[default]
    Json,
    Binary,
}

/// A client's language, as its number in the binary header.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Language(pub u8);

impl Language {
    const NAMES: [&str; 14] = [
        "JAVA", "CPP", "DOTNET", "PYTHON", "DELPHI", "ERLANG", "RUBY", "OTHER", "HTTP", "GO",
        "PHP", "OMS", "RUST", "NODE_JS",
    ];
    const OTHER: Self = Self(7);
    pub const CPP: Self = Self(1);

    pub fn named(name: &str) -> Self {
        Self::NAMES
            .iter()
            .position(|known| *known == name)
            .map_or(Self::OTHER, |index| Self(index as u8))
    }

    pub fn name(self) -> &'static str {
        Self::NAMES.get(usize::from(self.0)).unwrap_or(&"OTHER")
    }
}

/// What ties a reply to its request.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Envelope {
    pub encoding: Encoding,
    pub opaque: i32,
    pub flag: i32,
}

impl Envelope {
    /// For a request that we start. JSON is the one encoding that every client reads.
    pub fn request(opaque: i32) -> Self {
        Self { opaque, ..Self::default() }
    }

    pub fn one_way(opaque: i32) -> Self {
        Self { flag: ONE_WAY_FLAG, ..Self::request(opaque) }
    }

    pub fn is_reply(self) -> bool {
        self.flag & REPLY_FLAG != 0
    }

    /// The envelope for the answer. A one-way request gets none, not even an error.
    pub fn reply(self) -> Option<Self> {
        (self.flag & ONE_WAY_FLAG == 0).then_some(Self { flag: REPLY_FLAG, ..self })
    }
}

/// A decoded frame borrows from the read buffer. Outgoing frames always claim Java and [`VERSION`].
#[derive(Debug, Clone, Default)]
pub struct Frame<'a> {
    pub code: i32,
    pub envelope: Envelope,
    pub language: Language,
    pub version: i32,
    pub remark: Cow<'a, str>,
    pub fields: Fields<'a>,
    pub body: Cow<'a, [u8]>,
}

impl Frame<'static> {
    pub fn new(code: i32) -> Self {
        Self { code, ..Self::default() }
    }

    pub fn success() -> Self {
        Self::new(response::SUCCESS)
    }

    #[must_use]
    pub fn with_header(mut self, header: &impl WriteHeader) -> Self {
        header.write(&mut self.fields);
        self
    }

    #[must_use]
    pub fn with_remark(self, remark: impl Into<Cow<'static, str>>) -> Self {
        Self { remark: remark.into(), ..self }
    }

    #[must_use]
    pub fn with_body(self, body: Vec<u8>) -> Self {
        Self { body: body.into(), ..self }
    }

    pub fn with_json(self, body: &impl Serialize) -> Result<Self, Refusal> {
        Ok(self.with_body(fastjson::to_vec(body).map_err(Refusal::system)?))
    }
}

impl Frame<'_> {
    pub fn header<'a, H: ReadHeader<'a>>(&'a self) -> Result<H, Refusal> {
        H::read(&self.fields)
    }

    pub fn json<T: DeserializeOwned>(&self) -> Result<T, Refusal> {
        let is_table = self.envelope.is_reply() || self.code == request::REGISTER_BROKER;
        let max_objects = if is_table { MAX_TABLE_OBJECTS } else { MAX_REQUEST_OBJECTS };
        fastjson::check_size(&self.body, max_objects)
            .and_then(|()| fastjson::from_slice(&self.body))
            .map_err(|error| Refusal::system(format!("cannot read the body: {error}")))
    }

    pub fn into_owned(self) -> Frame<'static> {
        Frame {
            code: self.code,
            envelope: self.envelope,
            language: self.language,
            version: self.version,
            remark: self.remark.into_owned().into(),
            fields: self.fields.into_owned(),
            body: self.body.into_owned().into(),
        }
    }

    /// Appends all but the body, which the caller sends next.
    pub fn encode_head(&self, envelope: Envelope, out: &mut Vec<u8>) {
        encode_head(out, envelope, self.code, &self.remark, &self.fields, self.body.len());
    }

    pub fn encode(&self, envelope: Envelope, out: &mut Vec<u8>) {
        self.encode_head(envelope, out);
        out.extend_from_slice(&self.body);
    }

    /// Takes any reply but success for the refusal that it is.
    pub fn accepted(self) -> Result<Self, Refusal> {
        match self.code {
            response::SUCCESS => Ok(self),
            code => Err(Refusal::new(code, self.remark)),
        }
    }
}

/// A "no": the code steers the client, the remark tells a person why.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{remark} (code {code})")]
pub struct Refusal {
    pub code: i32,
    pub remark: String,
}

impl Refusal {
    pub fn new(code: i32, cause: impl Display) -> Self {
        Self { code, remark: cause.to_string() }
    }

    pub fn system(cause: impl Display) -> Self {
        Self::new(response::SYSTEM_ERROR, cause)
    }

    pub fn invalid(cause: impl Display) -> Self {
        Self::new(response::INVALID_PARAMETER, cause)
    }

    pub fn unsupported(what: impl Display) -> Self {
        Self::new(response::REQUEST_CODE_NOT_SUPPORTED, format!("{what} not supported"))
    }

    pub fn unknown_request(code: i32) -> Self {
        Self::unsupported(format_args!("request type {code}"))
    }
}

impl From<Refusal> for Frame<'static> {
    fn from(mut refusal: Refusal) -> Self {
        // A remark may quote what the peer sent, which can be as large as a frame.
        refusal.remark.truncate(refusal.remark.floor_char_boundary(2048));
        Frame::new(refusal.code).with_remark(refusal.remark)
    }
}
