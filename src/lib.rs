pub mod clock;
pub mod config;
pub mod disk;
pub mod fastjson;
pub mod filter;
pub mod message;
pub mod protocol;
pub mod remoting;
