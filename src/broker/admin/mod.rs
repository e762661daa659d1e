//! What operators' tools ask for. A change is answered once it is durable.

mod accounts;
mod cleaning;
mod consumers;
mod groups;
mod halves;
mod paging;
mod progress;
mod replicas;
mod reset;
mod settings;
mod status;
mod topics;

use std::sync::Arc;

pub use accounts::AccountAdmin;
pub use cleaning::Cleaning;
pub use consumers::Consumers;
pub use groups::GroupAdmin;
pub use halves::Halves;
pub use progress::Progress;
pub use replicas::Replicas;
pub use reset::Resets;
pub use settings::SettingsAdmin;
pub use status::Status;
pub use topics::TopicAdmin;

use crate::protocol::{Frame, Refusal};
use crate::remoting::Answer;

/// For work that reads the disk, or visits every queue or group.
fn off_the_workers<T: Send + Sync + 'static>(
    this: &Arc<T>,
    work: impl FnOnce(&T) -> Result<Frame<'static>, Refusal> + Send + 'static,
) -> Answer {
    let this = Arc::clone(this);
    Answer::later(async move {
        tokio::task::spawn_blocking(move || work(&this)).await.map_err(Refusal::system)?
    })
}
