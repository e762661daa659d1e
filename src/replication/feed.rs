//! A master's end of one slave's connection: the log goes out, and reports come in.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::net::tcp::WriteHalf;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, timeout, timeout_at};

use super::epochs::Epoch;
use super::slaves::Slaves;
use super::wire::{Dialect, HELLO_LEN, Hello, Transfer, encode_welcome};
use crate::disk::Span;
use crate::message::LogOffset;
use crate::store::{Reach, ReadError, Store};

/// Small enough to stay in the processor's cache between the read and the write.
const FRAME_BYTES: usize = 256 << 10;
/// How soon an idle slave hears that more of its log is confirmed.
const CONFIRM_PAUSE: Duration = Duration::from_millis(20);

/// Serves a slave until its connection fails. `epochs` are those of the log in controller mode.
/// Cancel safe.
pub async fn feed(
    slaves: &Slaves,
    mut socket: TcpStream,
    address: SocketAddr,
    epochs: Option<&[Epoch]>,
) -> io::Result<!> {
    socket.set_nodelay(true)?;
    let (store, (reader, mut writer)) = (&slaves.store, socket.split());
    let dialect = if epochs.is_some() { Dialect::Controlled } else { Dialect::Classic };
    let mut reports =
        Reports { reader: BufReader::new(reader), dialect, limit: slaves.link.silence_limit };
    let mut hello = None;
    if let Some(epochs) = epochs {
        let mut bytes = [0; HELLO_LEN];
        reports.read(&mut bytes).await?;
        hello = Some(Hello::decode(&bytes)?);
        writer.write_all(&encode_welcome(store.written(), epochs)).await?;
    }
    let acked = reports.next().await?;
    let from = match acked {
        0 if hello.is_none_or(|hello| hello.starts_at_last_file) => store.last_file_start(),
        0 => store.log_start(),
        acked if acked > store.written() => return Err(beyond(acked)),
        acked => acked,
    };
    let (replaced, _leaving) = (slaves.join(address, hello, acked), Leaving(slaves, address));
    tracing::info!(slave = %address, from, "a slave connected");
    let listen = async {
        loop {
            let acked = reports.next().await?;
            if !slaves.report(address, acked) {
                return Err(beyond(acked));
            }
        }
    };
    tokio::select! {
        ended = listen => ended,
        ended = send(slaves, &mut writer, address, from, epochs) => ended,
        () = replaced.cancelled() => Err(io::Error::other("it has connected again")),
    }
}

fn beyond(acked: LogOffset) -> io::Error {
    io::Error::other(format!(
        "it claims the log up to {acked}, which is more than it can have from this master; if it has another history, empty its store"
    ))
}

struct Leaving<'a>(&'a Slaves, SocketAddr);

impl Drop for Leaving<'_> {
    fn drop(&mut self) {
        self.0.leave(self.1);
    }
}

struct Reports<R> {
    reader: R,
    dialect: Dialect,
    limit: Duration,
}

impl<R: AsyncRead + Unpin> Reports<R> {
    async fn read(&mut self, bytes: &mut [u8]) -> io::Result<()> {
        timeout(self.limit, self.reader.read_exact(bytes)).await?.map(drop)
    }

    async fn next(&mut self) -> io::Result<LogOffset> {
        let bytes = &mut [0; 12][..self.dialect.report_len()];
        self.read(bytes).await?;
        self.dialect.decode_report(bytes)
    }
}

async fn send(
    slaves: &Slaves,
    writer: &mut WriteHalf<'_>,
    address: SocketAddr,
    mut offset: LogOffset,
    epochs: Option<&[Epoch]>,
) -> io::Result<!> {
    let (store, mut frame) = (&slaves.store, Vec::new());
    let (mut heartbeat_due, mut told) = (Instant::now(), 0);
    loop {
        let grew = store.grew();
        let (mut len, mut standing) = (FRAME_BYTES, None);
        if let Some(epochs) = epochs {
            // What was written before the first epoch goes under its name.
            let next = epochs.partition_point(|epoch| epoch.start <= offset).max(1);
            len = epochs.get(next).map_or(len, |next| len.min((next.start - offset) as usize));
            standing = epochs.get(next - 1).map(|epoch| (*epoch, slaves.confirmed()));
        }
        let span = store.span_for_replicas(Span { at: offset, len });
        if span.len == 0 && Instant::now() < heartbeat_due {
            if timeout_at(heartbeat_due, grew).await.is_ok() {
                // Connections that are ready now add to this frame.
                tokio::task::yield_now().await;
            }
            continue;
        }
        if offset < store.log_start() {
            return Err(io::Error::other(format!(
                "its log ends at {offset}, in a file that has expired here; empty its store"
            )));
        }
        frame.clear();
        Transfer { offset, len: span.len, standing }.encode_head(&mut frame);
        if span.len > 0 {
            frame = read(store, span, frame).await?;
        }
        offset = span.end();
        slaves.note_sent(address, offset, span.len);
        writer.write_all(&frame).await?;
        told = standing.map_or(offset, |(_, confirmed)| confirmed.max(told));
        let pause = if told < offset { CONFIRM_PAUSE } else { slaves.link.heartbeat_interval };
        heartbeat_due = Instant::now() + pause;
    }
}

async fn read(store: &Arc<Store>, span: Span, mut frame: Vec<u8>) -> io::Result<Vec<u8>> {
    let head_len = frame.len();
    let read = match store.read_for_replicas(span, Reach::Memory, &mut frame) {
        Err(ReadError::Cold) => {
            frame.truncate(head_len);
            let store = Arc::clone(store);
            let reading =
                move || store.read_for_replicas(span, Reach::Disk, &mut frame).map(|()| frame);
            spawn_blocking(reading).await?
        }
        read => read.map(|()| frame),
    };
    read.map_err(io::Error::other)
}
