//! A slave that stands in for its master.

use boostermq::protocol::client::{LockQueues, LockedQueues, MessageQueue};
use boostermq::protocol::response;

use super::*;
use crate::support::parked::{pop, timer};
use crate::support::send;

const ACTING: &str = "enableSlaveActingMaster=true\nenableRemoteEscape=true\ntotalReplicas=2\n\
    lockInStrictMode=true\nsyncBrokerMemberGroupPeriod=50\nmessageDelayLevel=5s\ndefaultTopicQueueNums=1\n";

async fn start_pair(nameserver: &Nameserver) -> (Member, Member) {
    let master = Member::start(nameserver, ACTING).await;
    eventually("the master is in the routes", async || nameserver.knows_the_broker().await).await;
    let slave = Member::start(nameserver, &format!("{ACTING}brokerRole=SLAVE\nbrokerId=1")).await;
    await_slaves(&master.peer, 1).await;
    (master, slave)
}

#[tokio::test(flavor = "multi_thread")]
async fn what_falls_due_goes_to_another_group_and_the_master_learns_of_it() {
    let nameserver = Nameserver::with("supportActingMaster=true").await;
    let (master, slave) = start_pair(&nameserver).await;
    let other = Member::start(&nameserver, "brokerName=broker-b\ndefaultTopicQueueNums=1").await;
    ask(&other.peer, send("T", 0, "", b"native")).await;
    ask(&master.peer, send("T", 0, "", b"plain")).await;
    await_shown(&slave.peer, "T", &["plain"]).await;
    ask(&master.peer, timer("TIMER_DELAY_MS", 5000, b"timed")).await;
    ask(&master.peer, send("T", 0, "DELAY\u{1}1", b"delayed")).await;
    let home = master.stop().await;

    eventually("the slave pops", async || !call(&slave.peer, pop(200, 0)).await.body.is_empty())
        .await;
    await_shown(&other.peer, "%RETRY%g_T", &["plain"]).await;
    eventually("both have escaped", async || shown(&other.peer, "T").await.len() == 3).await;
    let escaped_by = boostermq::clock::now_ms();
    eventually("the slave's marks have passed them", async || {
        let mark = ask(&slave.peer, Frame::new(request::GET_TIMER_CHECK_POINT)).await;
        i64::from_be_bytes(mark.body[..8].try_into().unwrap()) > escaped_by
    })
    .await;

    let master = Member::resume(home, &nameserver, ACTING).await;
    eventually("the master takes sends", async || {
        call(&master.peer, timer("TIMER_DELAY_MS", 1000, b"later")).await.code == 0
    })
    .await;
    await_shown(&slave.peer, "T", &["plain", "later"]).await;
    assert_eq!(offset(&master.peer, "T").await, Some(1));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_strict_lock_needs_both_brokers() {
    let nameserver = Nameserver::start().await;
    let (master, slave) = start_pair(&nameserver).await;
    let gets = async |broker: &Member, client: &str, queue_id, only_this_broker| {
        let mq_set = vec![MessageQueue { queue_id, ..MessageQueue::default() }];
        let body = LockQueues {
            consumer_group: "g".into(),
            client_id: client.into(),
            mq_set,
            only_this_broker,
        };
        let reply =
            ask(&broker.peer, Frame::new(request::LOCK_BATCH_MQ).with_json(&body).unwrap()).await;
        !reply.json::<LockedQueues>().unwrap().granted.is_empty()
    };
    assert!(gets(&master, "a", 0, false).await && !gets(&slave, "b", 0, true).await);
    slave.stop().await;
    assert!(!gets(&master, "a", 1, false).await);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_checkpoint_from_another_group_brings_back_its_unacknowledged_messages() {
    let nameserver = Nameserver::start().await;
    let (master, _slave) = start_pair(&nameserver).await;
    let other = Member::start(&nameserver, "brokerName=broker-b").await;
    for body in [b"acked", b"stray"] {
        ask(&other.peer, send("T", 0, "", body)).await;
    }
    let pop = format!(
        r#""t":"T","c":"g","q":0,"so":0,"pt":{},"bn":"broker-b""#,
        boostermq::clock::now_ms()
    );
    for (tag, rest) in [("ck", r#""it":100,"bm":0,"n":2,"d":[0,1]"#), ("ack", r#""ao":0"#)] {
        let (topic, body) = ("rmq_sys_REVIVE_LOG_DefaultCluster", format!("{{{pop},{rest}}}"));
        ask(&master.peer, send(topic, 0, &format!("TAGS\u{1}{tag}"), body.as_bytes())).await;
    }
    await_shown(&master.peer, "%RETRY%g_T", &["stray"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_timer_that_rolls_over_from_another_group_fires_only_where_escapes_are_on() {
    let nameserver = Nameserver::start().await;
    let (master, _slave) = start_pair(&nameserver).await;
    let other = Member::start(&nameserver, "brokerName=broker-b").await;
    ask(&master.peer, send("T", 0, "", b"first")).await;
    let slot = boostermq::clock::now_ms() / 1000 * 1000;
    let properties = format!(
        "TIMER_DELAY_SEC\u{1}999\u{2}TIMER_OUT_MS\u{1}{slot}\u{2}REAL_TOPIC\u{1}T\u{2}REAL_QID\u{1}0"
    );
    let rolled = send("rmq_sys_wheel_timer", 0, &properties, b"rolled");
    assert_eq!(call(&other.peer, rolled.clone()).await.code, response::NO_PERMISSION);
    ask(&master.peer, rolled).await;
    await_shown(&master.peer, "T", &["first", "rolled"]).await;
}
