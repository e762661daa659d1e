//! RocketMQ's remoting protocol: bytes to typed requests and replies, and back.
//!
//! No sockets and no state. Nothing here allocates what a peer merely claims to have sent.

pub mod acl;
pub mod admin;
pub mod client;
mod codes;
pub mod controller;
mod decode;
mod encode;
mod fields;
mod frame;
pub mod inspection;
mod json_header;
pub mod mapping;
pub mod messaging;
pub mod metadata;
pub mod pop;
pub mod routing;

pub use codes::{request, response};
pub use decode::{FrameError, MAX_FRAME_BYTES, decode};
pub use encode::encode_head;
pub use fields::{FieldSink, Fields, ReadHeader, WriteHeader};
pub use frame::{Encoding, Envelope, Frame, Language, Refusal, VERSION};
