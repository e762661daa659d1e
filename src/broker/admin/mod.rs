//! What operators' tools ask for. A change is answered once it is durable.

mod groups;
mod progress;
mod topics;

pub use groups::GroupAdmin;
pub use progress::Progress;
pub use topics::TopicAdmin;
