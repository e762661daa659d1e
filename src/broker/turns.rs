//! Requests of one connection whose answers may be large, or that need a turn at something shared.

use std::sync::Arc;

use tokio::sync::Mutex;
use tokio_util::task::AbortOnDropHandle;

use crate::protocol::{Frame, Refusal};
use crate::remoting::Answer;

#[derive(Debug, Default)]
pub struct Turns(Arc<Mutex<()>>);

impl Turns {
    /// One at a time, so that at most one result waits for the connection. Each is a task, because
    /// a connection that is not being read polls nothing, and must not keep a shared turn.
    pub fn answer(
        &self,
        work: impl Future<Output = Result<Frame<'static>, Refusal>> + Send + 'static,
    ) -> Answer {
        let turns = Arc::clone(&self.0);
        Answer::later(async move {
            let _place = turns.lock().await;
            AbortOnDropHandle::new(tokio::spawn(work)).await.map_err(Refusal::system)?
        })
    }
}
