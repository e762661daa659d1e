//! Roles that the settings fix.

use std::time::Duration;

use boostermq::protocol::messaging::PullReply;
use boostermq::protocol::response;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::*;
use crate::support::parked::{pop, timer};
use crate::support::{PATIENCE, read_queue, send};

const SLAVE: &str = "brokerRole=SLAVE\nbrokerId=1\n";

#[tokio::test(flavor = "multi_thread")]
async fn a_sync_master_acknowledges_only_what_its_slave_has_on_disk() {
    let nameserver = Nameserver::start().await;
    let master = Member::start(&nameserver, "brokerRole=SYNC_MASTER\nslaveTimeout=2000").await;
    let outcome = async |properties| call(&master.peer, send("T", 0, properties, b"m")).await.code;
    assert_eq!(outcome("").await, response::SLAVE_NOT_AVAILABLE);
    assert_eq!(outcome("WAIT\u{1}false").await, response::SUCCESS);

    let slave = Member::start(&nameserver, SLAVE).await;
    await_slaves(&master.peer, 1).await;
    eventually("a send is copied in time", async || outcome("").await == response::SUCCESS).await;
    slave.switches.stall_log_syncs(true);
    assert_eq!(outcome("").await, response::FLUSH_SLAVE_TIMEOUT);
    slave.switches.stall_log_syncs(false);
    assert_eq!(call(&slave.peer, send("T", 0, "", b"m")).await.code, response::SYSTEM_BUSY);
    assert_eq!(call(&slave.peer, pop(1000, 0)).await.code, response::SLAVE_NOT_AVAILABLE);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_slave_has_the_same_bytes_across_files_and_restarts() {
    let nameserver = Nameserver::start().await;
    let (master, mut slave) =
        (Member::start(&nameserver, "").await, Member::start(&nameserver, SLAVE).await);
    await_slaves(&master.peer, 1).await;
    let mut sent = Vec::new();
    for round in 0..3 {
        for len in [1, 700_000, 300, 400_000, 5000] {
            sent.push(vec![round; len]);
            ask(&master.peer, send("T", 0, "", sent.last().unwrap())).await;
        }
        slave = Member::resume(slave.stop().await, &nameserver, SLAVE).await;
    }
    eventually("the slave has caught up", async || {
        call(&slave.peer, pull("T", 0, 14, Duration::ZERO)).await.code == response::SUCCESS
    })
    .await;
    assert!(read_queue(&slave.peer, "T", 0).await == sent);
    let ahead = call(&slave.peer, pull("T", 0, 99, Duration::ZERO)).await;
    assert_eq!(ahead.code, response::PULL_RETRY_IMMEDIATELY);
    assert_eq!(ahead.header::<PullReply>().unwrap().next_offset, 99);
    assert!(log_of(slave.stop().await.path()) == log_of(master.stop().await.path()));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_slave_begins_with_the_last_file_and_can_become_master() {
    let nameserver = Nameserver::start().await;
    let master = Member::start(&nameserver, "").await;
    for fill in [1, 2, 3] {
        ask(&master.peer, send("T", 0, "", &vec![fill; 600_000])).await;
    }
    let slave = Member::start(&nameserver, SLAVE).await;
    let third = async |peer: &Peer| bodies(&call(peer, pull("T", 0, 2, Duration::ZERO)).await.body);
    eventually("it has the last message", async || third(&slave.peer).await.len() == 1).await;
    master.stop().await;
    let promoted = Member::resume(slave.stop().await, &nameserver, "").await;
    ask(&promoted.peer, send("T", 0, "", b"next")).await;
    let next = ask(&promoted.peer, pull("T", 0, 3, Duration::ZERO)).await;
    assert_eq!(
        (next.header::<PullReply>().unwrap().min_offset, bodies(&next.body)),
        (2, vec![b"next".to_vec()])
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_promoted_slave_goes_on_where_its_master_stopped() {
    let (nameserver, levels) = (Nameserver::start().await, "messageDelayLevel=0s 4s\n");
    let master = Member::start(&nameserver, levels).await;
    let slave = Member::start(&nameserver, &format!("{levels}{SLAVE}")).await;
    await_slaves(&master.peer, 1).await;
    ask(&master.peer, send("T", 0, "DELAY\u{1}1", b"delayed")).await;
    await_shown(&master.peer, "T", &["delayed"]).await;
    ask(&master.peer, timer("TIMER_DELAY_MS", 1, b"timed")).await;
    await_shown(&master.peer, "T", &["delayed", "timed"]).await;
    let fired_by = boostermq::clock::now_ms();
    commit(&master.peer, "T", 2).await;
    eventually("the slave knows that the timer has fired", async || {
        let mark = ask(&slave.peer, Frame::new(request::GET_TIMER_CHECK_POINT)).await;
        i64::from_be_bytes(mark.body[..8].try_into().unwrap()) > fired_by
            && offset(&slave.peer, "T").await == Some(2)
    })
    .await;
    ask(&master.peer, timer("TIMER_DELAY_MS", 3000, b"pending")).await;
    ask(&master.peer, send("T", 0, "DELAY\u{1}2", b"waiting")).await;
    master.stop().await;

    let promoted = Member::resume(slave.stop().await, &nameserver, levels).await;
    let count = async |body: &str| {
        shown(&promoted.peer, "T").await.iter().filter(|own| *own == body).count()
    };
    eventually("both have come", async || count("pending").await.min(count("waiting").await) > 0)
        .await;
    assert_eq!([count("delayed").await, count("timed").await], [1, 1]);
    assert_eq!(offset(&promoted.peer, "T").await, Some(2));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_slave_with_another_history_takes_nothing() {
    let nameserver = Nameserver::start().await;
    let former = Member::start(&nameserver, "").await;
    ask(&former.peer, send("T", 0, "", b"one")).await;
    let (home, master) = (former.stop().await, Member::start(&nameserver, "").await);
    for body in [b"two", b"six"] {
        ask(&master.peer, send("T", 0, "", body)).await;
    }
    let (before, slave) = (log_of(home.path()), Member::resume(home, &nameserver, SLAVE).await);
    let heard =
        async || ha_status(&slave.peer).await["haClientRuntimeInfo"]["lastReadTimestamp"].clone();
    eventually("it has heard the master", async || heard().await != 0).await;
    let first = heard().await;
    eventually("it has given up and asked again", async || heard().await != first).await;
    assert_eq!(shown(&slave.peer, "T").await, ["one"]);
    assert!(log_of(slave.stop().await.path()) == before);
}

async fn is_closed(socket: &mut TcpStream) -> bool {
    tokio::time::timeout(PATIENCE, socket.read_to_end(&mut Vec::new())).await.is_ok()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_report_beyond_the_log_ends_the_connection_and_acknowledges_nothing() {
    let nameserver = Nameserver::start().await;
    let master = Member::start(&nameserver, "brokerRole=SYNC_MASTER\nslaveTimeout=1000").await;
    let mut first = TcpStream::connect(master.ha_address()).await.unwrap();
    first.write_u64(1 << 40).await.unwrap();
    assert!(is_closed(&mut first).await);

    let mut later = TcpStream::connect(master.ha_address()).await.unwrap();
    later.write_u64(0).await.unwrap();
    await_slaves(&master.peer, 1).await;
    let boast = async {
        while (later.read_u64().await.unwrap(), later.read_u32().await.unwrap()) == (0, 0) {}
        later.write_u64(1 << 40).await.unwrap();
        is_closed(&mut later).await
    };
    let (reply, is_dropped) = tokio::join!(call(&master.peer, send("T", 0, "", b"m")), boast);
    assert_eq!((reply.code, is_dropped), (response::FLUSH_SLAVE_TIMEOUT, true));
}

#[tokio::test(flavor = "multi_thread")]
async fn with_access_control_only_members_and_listed_peers_are_fed() {
    let nameserver = Nameserver::start().await;
    let guarded = "authenticationEnabled=true\nhaAllowedPeers=127.0.0.9\n\
        innerClientAuthenticationCredentials={\"accessKey\":\"inner\",\"secretKey\":\"12345678\"}\n";
    let master = Member::start(&nameserver, guarded).await;
    let is_fed = async |ip: &str| {
        let socket = tokio::net::TcpSocket::new_v4().unwrap();
        socket.bind(format!("{ip}:0").parse().unwrap()).unwrap();
        let mut socket = socket.connect(master.ha_address()).await.unwrap();
        socket.write_u64(0).await.is_ok() && socket.read_u64().await.is_ok()
    };
    assert_eq!([is_fed("127.0.0.1").await, is_fed("127.0.0.9").await], [false, true]);
    let _slave = Member::start(&nameserver, &format!("{guarded}{SLAVE}")).await;
    eventually("the slave's address is let in", async || is_fed("127.0.0.1").await).await;
    assert!(!is_fed("127.0.0.8").await);
}
