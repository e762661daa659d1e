//! `controller export` and `controller import`, from one controller to its successor.

use std::process::Output;

use boostermq::namesrv::Namesrv;
use boostermq::protocol::controller::EpochSpan;
use boostermq::protocol::response::{CONTROLLER_BROKER_ID_INVALID, CONTROLLER_NOT_LEADER};
use boostermq::protocol::routing::{BrokerHeader, Registration};

use super::*;
use crate::support::process::{boostermq, failure_of, stdout_of};

async fn run(site: &Site, verb: &str, more: &[&str]) -> Output {
    let mut command = boostermq(site.home.path(), &["controller", verb, "export.json", "-a"]);
    command.arg(site.address(0)).args(more);
    tokio::task::spawn_blocking(move || command.output().unwrap()).await.unwrap()
}

/// Exports a group whose master is 1 and whose set is all three, and stops that controller.
async fn exported() -> (Site, Vec<StandIn>) {
    let (site, controller, peer) = lone("").await;
    let (brokers, _lines) = form_group(&site, &peer, &[1, 2, 3]).await;
    let (config, settings) = namesrv_config(&site);
    let namesrv = Namesrv::start(config, settings, Arc::new(OsDisk)).unwrap();
    let address = namesrv.address().to_string();
    let (line, GroupName { cluster, name }) = (connect(&address).await.unwrap(), GROUP);
    let header = BrokerHeader { cluster, name, address: &brokers[0].address, ..Default::default() };
    let request = Frame::new(request::REGISTER_BROKER).with_header(&header);
    ask(&line, request.with_json(&Registration::default()).unwrap()).await;
    let output = stdout_of(run(&site, "export", &["-n", &address]).await);
    assert_eq!(output, "exported \"broker-a\": ids [1, 2, 3], master 1, epoch 1, set {1, 2, 3}\n");
    controller.stop().await.unwrap();
    site.wipe(0);
    (site, brokers)
}

/// Each broker's id towards nameservers, and its last epoch.
fn act(brokers: &[StandIn], roles: [(i64, u32); 3]) {
    for (broker, (broker_id, epoch)) in brokers.iter().zip(roles) {
        let (broker_name, epoch_list) =
            (GROUP.name.to_owned(), vec![EpochSpan { epoch, ..EpochSpan::default() }]);
        *broker.port.epochs.lock() =
            BrokerEpochs { broker_id, broker_name, epoch_list, ..BrokerEpochs::default() };
    }
}

#[tokio::test]
async fn an_import_believes_the_brokers_and_not_the_export() {
    let (site, brokers) = exported().await;
    let java_file = site.home.path().join("dledger-n0/data/00000000000000000000");
    std::fs::create_dir_all(java_file.parent().unwrap()).unwrap();
    std::fs::write(&java_file, "Java's").unwrap();
    let _controller = site.start(0, 1, "").await;

    for (roles, cause) in [
        ([(0, 1), (0, 2), (3, 2)], "2 brokers say that they are master"),
        ([(0, 1), (2, 2), (3, 1)], "another has a later epoch"),
        ([(0, 1), (-1, 1), (3, 1)], "broker 2 has no role"),
    ] {
        act(&brokers, roles);
        assert!(failure_of(run(&site, "import", &[]).await).contains(cause));
    }
    // Beside Java's store it serves nobody until the import.
    eventually("it leads", async || Operator::default().leader(&[site.address(0)]).await.is_ok())
        .await;
    let peer = connect(&site.address(0)).await.unwrap();
    assert_eq!(code_of(&peer, claim(1, "a:1;1")).await, CONTROLLER_NOT_LEADER);
    let leadership = ask(&peer, Frame::new(request::CONTROLLER_GET_METADATA_INFO)).await;
    assert_eq!(leadership.header::<Leadership>().unwrap().leader_address, None);

    // Broker 2 was elected after the export.
    act(&brokers, [(1, 2), (0, 2), (3, 2)]);
    let _line = brokers[0].beat(&site.address(0), 1, LONG_MILLIS).await;
    stdout_of(run(&site, "import", &[]).await);
    brokers[0].is_told(2, 10_002).await;
    assert_eq!(poll(&peer).await.1, SyncStateSet { members: [2].into(), epoch: 10_002 });
    assert_eq!(next_id(&peer).await, 4);
    act(&brokers, [(1, 10_002), (0, 10_002), (3, 10_002)]);
    assert!(stdout_of(run(&site, "import", &[]).await).contains("imported before"));
    assert_eq!(std::fs::read(&java_file).unwrap(), b"Java's");
}

#[tokio::test]
async fn an_import_needs_the_old_controllers_stopped_and_every_broker_heard() {
    let (site, mut brokers) = exported().await;
    act(&brokers, [(0, 1), (2, 1), (3, 1)]);
    // A nameserver refuses our own requests as a Java controller does.
    let (mut config, settings) = namesrv_config(&site);
    config.listen.address = site.address(0).parse().unwrap();
    let foreign = Namesrv::start(config, settings, Arc::new(OsDisk)).unwrap();
    assert!(failure_of(run(&site, "import", &[]).await).contains("still runs"));
    foreign.stop().await.unwrap();

    let _controller = site.start(0, 1, "").await;
    let (_, peer) = site.leader(&[0]).await;
    let _line = brokers[1].beat(&site.address(0), 1, LONG_MILLIS).await;
    assert_eq!(code_of(&peer, claim(1, "a:1;1")).await, CONTROLLER_BROKER_ID_INVALID);

    brokers.pop().unwrap().server.stop().await;
    assert!(failure_of(run(&site, "import", &[]).await).contains("broker 3 says nothing"));
    stdout_of(run(&site, "import", &["--master", "broker-a=1"]).await);
    assert_eq!(poll(&peer).await.0, (Some(1), 10_001));
}
