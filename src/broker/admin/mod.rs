//! What operators' tools ask for. A change is answered once it is durable.

mod consumers;
mod groups;
mod progress;
mod reset;
mod topics;

pub use consumers::Consumers;
pub use groups::GroupAdmin;
pub use progress::Progress;
pub use reset::Resets;
pub use topics::TopicAdmin;
