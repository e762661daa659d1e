//! The floor under any broker: what sockets and disk alone cost for a workload of `boostermq bench`.
//!
//! One thread waits on epoll. It writes what was sent to a file, in one call for each turn, and
//! reads it back for pulls. It picks a few numbers out of each JSON header, checks nothing and keeps
//! no index on disk. It answers as its own nameserver.
//!
//! ```text
//! floor PORT FILE [sync]
//! ```

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::ops::Range;

use anyhow::{Context, bail};
use memchr::memmem::find;
use memmap2::{Mmap, MmapOptions};
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::fs::{FallocateFlags, fallocate};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

mod request {
    pub const PULL_MESSAGE: usize = 11;
    pub const GET_MAX_OFFSET: usize = 30;
    pub const GET_MIN_OFFSET: usize = 31;
    pub const HEART_BEAT: usize = 34;
    pub const GET_ROUTEINFO_BY_TOPIC: usize = 105;
    pub const SEND_MESSAGE_V2: usize = 310;
    pub const SEND_BATCH_MESSAGE: usize = 320;
}

const LISTENER: u64 = u64::MAX;
const FILE_BYTES: usize = 1 << 36;
const RESERVE_STEP_BYTES: usize = 16 << 20;
/// A send's frame is about this much longer than the record that a broker makes of it.
const FRAME_EXCESS_BYTES: usize = 100;
const RECORD_MAGIC: u32 = 0xDAA3_20A7;
const RECORD_HEAD_BYTES: usize = 88;
const PULL_MESSAGES: usize = 32;
const PULL_BYTES: usize = 256 << 10;
/// Fields of the length that a broker's reply to a send has.
const SENT: &str = r#""MSG_REGION":"DefaultRegion","TRACE_ON":"true","msgId":"7F00000100002A9F0000000000000000","queueId":"0","queueOffset":"0","transactionId":"7F000001000000000000000000000000""#;

#[derive(Default)]
struct Queue {
    records: Vec<Range<usize>>,
    held: Vec<Pull>,
}

struct Pull {
    connection: usize,
    opaque: usize,
    offset: usize,
}

struct Connection {
    socket: TcpStream,
    /// Zeroed once, so that a read costs nothing for its room.
    input: Vec<u8>,
    unserved: Range<usize>,
    heads: Vec<u8>,
    /// Ranges of the log, each with how much of `heads` goes before it.
    bodies: Vec<(usize, Range<usize>)>,
}

struct Floor {
    port: u16,
    file: File,
    map: Mmap,
    syncs: bool,
    end: usize,
    reserved: usize,
    topics: HashMap<Vec<u8>, usize>,
    queues: Vec<Vec<Queue>>,
    connections: Vec<Connection>,
    /// Of this turn: records in the connections' input, queues to answer for, connections to write to.
    unwritten: Vec<(usize, Range<usize>)>,
    stirred: Vec<(usize, usize)>,
    answered: Vec<usize>,
}

fn main() -> anyhow::Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [port, path, mode @ ..] = &arguments[..] else { bail!("usage: floor PORT FILE [sync]") };
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;
    let file = File::create_new(path).context("the file must be new")?;
    file.set_len(FILE_BYTES as u64)?;
    // SAFETY: the file is our own, never shrinks, and only finished writes are read.
    let map = unsafe { MmapOptions::new().map(&file) }?;
    let (topics, queues, connections, unwritten, stirred, answered) = Default::default();
    let (port, syncs) = (port.parse()?, mode == ["sync"]);
    let (end, reserved) = (0, 0);
    Floor {
        port,
        file,
        map,
        syncs,
        end,
        reserved,
        topics,
        queues,
        connections,
        unwritten,
        stirred,
        answered,
    }
    .run()
}

impl Floor {
    fn run(mut self) -> anyhow::Result<()> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, self.port))?;
        rustix::net::listen(&listener, 4096)?;
        let poller = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        epoll::add(&poller, &listener, EventData::new_u64(LISTENER), EventFlags::IN)?;
        println!("boot success");
        let mut events = Vec::with_capacity(1024);
        loop {
            epoll::wait(&poller, rustix::buffer::spare_capacity(&mut events), None)?;
            for key in events.drain(..).map(|event| event.data.u64()) {
                if key == LISTENER {
                    let (socket, _) = listener.accept()?;
                    socket.set_nodelay(true)?;
                    let key = EventData::new_u64(self.connections.len() as u64);
                    epoll::add(&poller, &socket, key, EventFlags::IN)?;
                    let (input, unserved, heads, bodies) = Default::default();
                    self.connections.push(Connection { socket, input, unserved, heads, bodies });
                } else if !matches!(self.connections[key as usize].read(), Ok(1..)) {
                    epoll::delete(&poller, &self.connections[key as usize].socket)?;
                } else {
                    self.serve(key as usize).context("a request is not one of the generator's")?;
                }
            }
            self.store()?;
            self.answer_pulls();
            for at in self.answered.drain(..) {
                // A generator leaves when its time is up, whatever is on its way.
                let _ = self.connections[at].write(&self.map);
            }
        }
    }

    fn serve(&mut self, at: usize) -> Option<()> {
        let connection = &mut self.connections[at];
        while let Some(frame) = connection.next_frame() {
            let header_len =
                u32::from_be_bytes(*connection.input[frame.start + 4..].first_chunk()?);
            let body_start = frame.start + 8 + header_len as usize;
            let header = connection.input.get(frame.start + 8..body_start)?;
            let (code, opaque) = (number(header, r#""code":"#)?, number(header, r#""opaque":"#)?);
            let mut queue_of = |topic: &str, id: &str| {
                let (topic, id) = (text(header, topic)?, number(header, id)?);
                let topic = self.topics.get(topic).copied().unwrap_or_else(|| {
                    self.topics.insert(topic.to_vec(), self.queues.len());
                    self.queues.push(Vec::new());
                    self.queues.len() - 1
                });
                let queues = &mut self.queues[topic];
                queues.resize_with(queues.len().max(id + 1), Queue::default);
                Some((topic, id))
            };
            match code {
                request::SEND_MESSAGE_V2 | request::SEND_BATCH_MESSAGE => {
                    let (topic, id) = queue_of(r#""b":""#, r#""e":""#)?;
                    let record = frame.start + FRAME_EXCESS_BYTES..frame.end;
                    make_record(&mut connection.input[record.clone()], body_start - record.start)?;
                    let queue = &mut self.queues[topic][id];
                    queue.records.push(self.end..self.end + record.len());
                    self.stirred.extend((!queue.held.is_empty()).then_some((topic, id)));
                    self.end += record.len();
                    self.unwritten.push((at, record));
                    connection.reply(opaque, SENT, 0);
                }
                request::PULL_MESSAGE => {
                    let (topic, id) = queue_of(r#""topic":""#, r#""queueId":""#)?;
                    let offset = number(header, r#""queueOffset":""#)?;
                    self.queues[topic][id].held.push(Pull { connection: at, opaque, offset });
                    self.stirred.push((topic, id));
                }
                request::GET_MIN_OFFSET => connection.reply(opaque, r#""offset":"0""#, 0),
                request::GET_MAX_OFFSET => {
                    let (topic, id) = queue_of(r#""topic":""#, r#""queueId":""#)?;
                    let end = self.queues[topic][id].records.len();
                    connection.reply(opaque, &format!(r#""offset":"{end}""#), 0);
                }
                request::GET_ROUTEINFO_BY_TOPIC => {
                    let route = format!(
                        r#"{{"brokerDatas":[{{"brokerName":"a","brokerAddrs":{{"0":"127.0.0.1:{}"}}}}],"queueDatas":[{{"brokerName":"a","perm":6,"readQueueNums":10000,"writeQueueNums":10000}}]}}"#,
                        self.port
                    );
                    connection.reply(opaque, "", route.len());
                    connection.heads.extend_from_slice(route.as_bytes());
                }
                request::HEART_BEAT => connection.reply(opaque, "", 0),
                _ => return None,
            }
        }
        self.answered.push(at);
        Some(())
    }

    fn store(&mut self) -> io::Result<()> {
        if self.unwritten.is_empty() {
            return Ok(());
        }
        if self.end > self.reserved {
            let len = self.end - self.reserved + RESERVE_STEP_BYTES;
            fallocate(&self.file, FallocateFlags::KEEP_SIZE, self.reserved as u64, len as u64)?;
            self.reserved += len;
        }
        let part = |(at, range): (usize, _)| IoSlice::new(&self.connections[at].input[range]);
        write_all(&self.file, &mut self.unwritten.drain(..).map(part).collect::<Vec<_>>())?;
        if self.syncs { self.file.sync_data() } else { Ok(()) }
    }

    fn answer_pulls(&mut self) {
        for (topic, id) in self.stirred.drain(..) {
            let Queue { records, held } = &mut self.queues[topic][id];
            for pull in held.extract_if(.., |pull| pull.offset < records.len()) {
                let waiting = &records[pull.offset..];
                let count =
                    (PULL_BYTES / waiting[0].len()).clamp(1, PULL_MESSAGES).min(waiting.len());
                let fields = format!(
                    r#""nextBeginOffset":"{}","minOffset":"0","maxOffset":"0","suggestWhichBrokerId":"0""#,
                    pull.offset + count
                );
                let connection = &mut self.connections[pull.connection];
                connection.reply(
                    pull.opaque,
                    &fields,
                    waiting[..count].iter().map(Range::len).sum(),
                );
                let before = connection.heads.len();
                connection
                    .bodies
                    .extend(waiting[..count].iter().map(|body| (before, body.clone())));
                self.answered.push(pull.connection);
            }
        }
    }
}

impl Connection {
    fn read(&mut self) -> io::Result<usize> {
        if self.unserved.start > 0 {
            self.input.copy_within(self.unserved.clone(), 0);
            self.unserved = 0..self.unserved.len();
        }
        let room = self.input.len() - self.unserved.end;
        let len =
            if room > 0 { self.socket.read(&mut self.input[self.unserved.end..])? } else { 0 };
        self.unserved.end += len;
        if len == room {
            self.input.resize((2 * self.input.len()).max(4096), 0);
        }
        if room > 0 { Ok(len) } else { self.read() }
    }

    fn next_frame(&mut self) -> Option<Range<usize>> {
        let len = u32::from_be_bytes(*self.input[self.unserved.clone()].first_chunk()?) as usize;
        let frame = self.unserved.start..self.unserved.start + 4 + len;
        (frame.end <= self.unserved.end).then(|| self.unserved.start = frame.end).map(|()| frame)
    }

    fn reply(&mut self, opaque: usize, fields: &str, body_len: usize) {
        let mut digits = itoa::Buffer::new();
        let parts = [
            r#"{"code":0,"flag":1,"extFields":{"#,
            fields,
            r#"},"opaque":"#,
            digits.format(opaque),
            "}",
        ];
        let len: usize = parts.iter().map(|part| part.len()).sum();
        self.heads
            .extend([4 + len + body_len, len].iter().flat_map(|len| (*len as u32).to_be_bytes()));
        parts.iter().for_each(|part| self.heads.extend_from_slice(part.as_bytes()));
    }

    fn write(&mut self, log: &[u8]) -> io::Result<()> {
        let (mut parts, mut taken) = (Vec::new(), 0);
        for (before, body) in self.bodies.drain(..) {
            parts.extend((before > taken).then(|| IoSlice::new(&self.heads[taken..before])));
            parts.push(IoSlice::new(&log[body]));
            taken = before;
        }
        parts.push(IoSlice::new(&self.heads[taken..]));
        let written = write_all(&self.socket, &mut parts);
        self.heads.clear();
        written
    }
}

fn write_all(mut to: impl Write, mut parts: &mut [IoSlice<'_>]) -> io::Result<()> {
    IoSlice::advance_slices(&mut parts, 0);
    while !parts.is_empty() {
        match to.write_vectored(parts)? {
            0 => return Err(ErrorKind::WriteZero.into()),
            len => IoSlice::advance_slices(&mut parts, len),
        }
    }
    Ok(())
}

/// Gives `bytes` the shape of a record, whose body begins with the stamp that is at `stamp_at`.
fn make_record(bytes: &mut [u8], stamp_at: usize) -> Option<()> {
    let (len, stamp) = (bytes.len(), *bytes.get(stamp_at..)?.first_chunk::<8>()?);
    bytes.get_mut(..RECORD_HEAD_BYTES + 8)?.fill(0);
    bytes[..4].copy_from_slice(&(len as u32).to_be_bytes());
    bytes[4..8].copy_from_slice(&RECORD_MAGIC.to_be_bytes());
    bytes[84..88].copy_from_slice(&((len - RECORD_HEAD_BYTES - 3) as u32).to_be_bytes());
    bytes[88..96].copy_from_slice(&stamp);
    bytes[len - 3..].fill(0);
    Some(())
}

/// What follows `lead`, up to the next quote.
fn text<'a>(header: &'a [u8], lead: &str) -> Option<&'a [u8]> {
    let rest = &header[find(header, lead.as_bytes())? + lead.len()..];
    Some(&rest[..memchr::memchr(b'"', rest)?])
}

fn number(header: &[u8], lead: &str) -> Option<usize> {
    let rest = &header[find(header, lead.as_bytes())? + lead.len()..];
    let digits = rest.iter().take_while(|byte| byte.is_ascii_digit());
    Some(digits.fold(0, |number, digit| number * 10 + usize::from(digit - b'0')))
}
