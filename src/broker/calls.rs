//! How long requests take, by their code and outcome.

use std::cell::Cell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::metrics::{Buckets, Histogram};
use crate::protocol::{Envelope, Frame, Refusal, request, response};
use crate::remoting::Answer;

/// Java's, in microseconds, shown as milliseconds.
pub const LATENCIES: Buckets<9> = Buckets {
    bounds: [1000, 3000, 5000, 7000, 10_000, 100_000, 1_000_000, 2_000_000, 3_000_000],
    per_unit: 1000,
};
/// Stands for each code without a name, so that peers cannot fill the table.
const UNKNOWN: i32 = -1;

tokio::task_local! {
    static WAS_HELD: Cell<bool>;
}

/// Marks the request whose answer is being polled as one that waits for messages.
pub fn note_held() {
    // There is no mark while metrics are off.
    let _ = WAS_HELD.try_with(|held| held.set(true));
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Call {
    pub request: i32,
    pub response: i32,
    pub is_one_way: bool,
    pub was_held: bool,
}

impl Call {
    pub fn new(request: i32, envelope: Envelope, response: i32) -> Self {
        Self { request, response, is_one_way: envelope.reply().is_none(), was_held: false }
    }
}

#[derive(Debug)]
pub struct Calls {
    is_on: bool,
    latencies: Mutex<HashMap<Call, Histogram<9>>>,
}

impl Calls {
    pub fn new(is_on: bool) -> Arc<Self> {
        Arc::new(Self { is_on, latencies: Mutex::default() })
    }

    /// For requests that were served together.
    pub fn note(&self, calls: impl Iterator<Item = Call>, took: Duration) {
        if !self.is_on {
            return;
        }
        let mut calls = calls.peekable();
        while let Some(mut call) = calls.next() {
            let times = 1 + std::iter::from_fn(|| calls.next_if_eq(&call)).count() as u64;
            call.request = request::name(call.request).map_or(UNKNOWN, |_| call.request);
            call.response = response::name(call.response).map_or(UNKNOWN, |_| call.response);
            let micros = took.as_micros() as u64;
            self.latencies.lock().entry(call).or_default().record(&LATENCIES, micros, times);
        }
    }

    pub fn latencies(&self) -> HashMap<Call, Histogram<9>> {
        self.latencies.lock().clone()
    }
}

/// Times the requests of one connection. The clock is read twice for all that one read brought.
pub struct Stopwatch {
    calls: Arc<Calls>,
    began: Option<Instant>,
    answered: Vec<Call>,
}

impl Stopwatch {
    pub fn new(calls: Arc<Calls>) -> Self {
        Self { calls, began: None, answered: Vec::new() }
    }

    /// Before each request.
    pub fn start(&mut self) {
        if self.calls.is_on {
            self.began.get_or_insert_with(Instant::now);
        }
    }

    /// Notes an answer that is ready, and makes one that waits note itself.
    pub fn follow(
        &mut self,
        request: &Frame<'_>,
        answer: Result<Answer, Refusal>,
    ) -> Result<Answer, Refusal> {
        let Some(began) = self.began else { return answer };
        let call = Call::new(request.code, request.envelope, response::SUCCESS);
        match answer.unwrap_or_else(|refusal| Answer::Now(refusal.into())) {
            Answer::Now(reply) => {
                self.answered.push(Call { response: reply.code, ..call });
                Ok(reply.into())
            }
            Answer::Later { reply, bytes } => {
                let calls = Arc::clone(&self.calls);
                let noted = async move {
                    let reply = reply.await.unwrap_or_else(Frame::from);
                    let call =
                        Call { response: reply.code, was_held: WAS_HELD.get().get(), ..call };
                    calls.note([call].into_iter(), began.elapsed());
                    Ok(reply)
                };
                Ok(Answer::later_holding(bytes, WAS_HELD.scope(Cell::new(false), noted)))
            }
        }
    }

    /// After the last request of a read.
    pub fn stop(&mut self) {
        if let Some(began) = self.began.take().filter(|_| !self.answered.is_empty()) {
            self.calls.note(std::mem::take(&mut self.answered).into_iter(), began.elapsed());
        }
    }
}
