//! Brokers that take their roles from a controller.

use boostermq::controller::Controller;
use boostermq::protocol::controller::Elect;
use boostermq::protocol::response;

use super::*;
use crate::controller::Site;
use crate::support::parked::{pop, timer};
use crate::support::send;

struct Group {
    site: Site,
    controller: Option<Controller>,
    nameserver: Nameserver,
    settings: String,
}

impl Group {
    /// With a master, whose id is 1, and a slave in its set.
    async fn start(more: &str) -> (Self, Member, Member) {
        let (site, nameserver) = (Site::new(), Nameserver::start().await);
        let settings = format!(
            "enableControllerMode=true\ncontrollerAddr={}\ncontrollerHeartBeatTimeoutMills=60000\n\
             messageDelayLevel=3s\n{more}",
            site.address(0)
        );
        let group =
            Self { controller: Some(site.start(0, 1, "").await), site, nameserver, settings };
        let master = group.join(tempdir().unwrap()).await;
        await_mastery(&master).await;
        let slave = group.join(tempdir().unwrap()).await;
        await_slaves(&master.peer, 1).await;
        (group, master, slave)
    }

    async fn join(&self, home: TempDir) -> Member {
        Member::resume(home, &self.nameserver, &self.settings).await
    }

    async fn elect(&self, id: i64) {
        let header =
            Elect { cluster: "DefaultCluster", name: "broker-a", id: Some(id), designate: true };
        let controller = boostermq::remoting::connect(&self.site.address(0)).await.unwrap();
        ask(&controller, Frame::new(request::CONTROLLER_ELECT_MASTER).with_header(&header)).await;
    }
}

async fn await_mastery(member: &Member) {
    eventually("it is master", async || ha_status(&member.peer).await["master"] == true).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_role_moves_back_and_forth_with_all_that_is_parked() {
    let (group, first, second) = Group::start("").await;
    ask(&first.peer, send("T", 0, "", b"plain")).await;
    ask(&first.peer, send("D", 0, "DELAY\u{1}1", b"delayed")).await;
    assert_eq!(bodies(&ask(&first.peer, pop(3000, 0)).await.body), [b"plain"]);
    eventually("the pop is in the journal", async || offset(&second.peer, "T").await == Some(1))
        .await;
    ask(&first.peer, timer("TIMER_DELAY_MS", 1500, b"timed")).await;
    ask(&first.peer, send("Fresh", 0, "", b"too new for the table")).await;
    group.elect(2).await;
    await_mastery(&second).await;

    assert_eq!(shown(&second.peer, "Fresh").await, ["too new for the table"]);
    eventually("nothing is left parked", async || {
        let has = async |topic, body: &str| shown(&second.peer, topic).await.contains(&body.into());
        has("T", "timed").await && has("D", "delayed").await && has("%RETRY%g_T", "plain").await
    })
    .await;
    eventually("the routes name the new master", async || {
        let route = group.nameserver.route("T").await.unwrap();
        route.broker_datas[0]
            .broker_addrs
            .values()
            .eq([second.broker.address(), first.broker.address()])
    })
    .await;
    assert_eq!(
        call(&first.peer, send("T", 0, "", b"no")).await.code,
        response::SERVICE_NOT_AVAILABLE
    );

    await_slaves(&second.peer, 1).await;
    let second = second.stop().await;
    await_mastery(&first).await;
    // It may have delivered a timer again by now.
    let [(_, own), (_, theirs)] =
        [first.home.path(), second.path()].map(|home| log_of(home).remove(0));
    assert!(own.starts_with(&theirs[..theirs.iter().rposition(|byte| *byte != 0).unwrap()]));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_master_without_its_controller_neither_acknowledges_nor_shows_what_a_member_lacks() {
    let (mut group, master, slave) = Group::start("slaveTimeout=500").await;
    eventually("a send is confirmed", async || {
        call(&master.peer, send("U", 0, "", b"m")).await.code == 0
    })
    .await;
    group.controller.take().unwrap().stop().await.unwrap();
    slave.stop().await;
    assert_eq!(
        call(&master.peer, send("T", 0, "", b"lone")).await.code,
        response::FLUSH_SLAVE_TIMEOUT
    );
    assert!(shown(&master.peer, "T").await.is_empty());

    // After a restart the message is in its queue, but still not confirmed.
    let master = group.join(master.stop().await).await;
    assert_eq!(
        call(&master.peer, pull("T", 0, 0, Default::default())).await.code,
        response::SYSTEM_BUSY
    );
    group.controller = Some(group.site.start(0, 1, "").await);
    await_shown(&master.peer, "T", &["lone"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_old_master_gives_up_its_tail_and_the_progress_in_it() {
    let (mut group, first, second) =
        Group::start("allAckInSyncStateSet=false\ninSyncReplicas=2").await;
    ask(&first.peer, send("T", 0, "", b"shared")).await;
    group.controller.take().unwrap().stop().await.unwrap();
    let second = second.stop().await;
    for body in [b"lost", b"gone"] {
        ask(&first.peer, send("T", 0, "WAIT\u{1}false", body)).await;
    }
    await_shown(&first.peer, "T", &["shared", "lost", "gone"]).await;
    commit(&first.peer, "T", 3).await;
    let first = first.stop().await;

    group.controller = Some(group.site.start(0, 1, "").await);
    let second = group.join(second).await;
    await_mastery(&second).await;
    ask(&second.peer, send("T", 0, "WAIT\u{1}false", b"a longer one in their place")).await;
    let first = group.join(first).await;
    await_shown(&first.peer, "T", &["shared", "a longer one in their place"]).await;
    assert!(offset(&first.peer, "T").await <= Some(1));
    let epochs = |member: &Member| {
        std::fs::read(member.home.path().join("store/epochFileCheckpoint")).unwrap()
    };
    assert_eq!(epochs(&first), epochs(&second));
}

#[tokio::test(flavor = "multi_thread")]
async fn too_small_a_set_refuses_sends_unstored() {
    let (_group, master, slave) = Group::start("minInSyncReplicas=2").await;
    ask(&master.peer, send("T", 0, "", b"kept")).await;
    slave.stop().await;
    eventually("the set has shrunk", async || {
        call(&master.peer, send("U", 0, "", b"probe")).await.remark == "in-sync replicas not enough"
    })
    .await;
    assert_eq!(call(&master.peer, send("T", 0, "", b"refused")).await.code, response::SYSTEM_ERROR);
    assert_eq!(shown(&master.peer, "T").await, ["kept"]);
}
