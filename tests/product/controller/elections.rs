//! What brokers and mqadmin see of one controller.

use boostermq::protocol::controller::{Forget, GroupStates};
use boostermq::protocol::response::*;

use super::*;

#[tokio::test]
async fn a_closed_connection_hands_the_group_to_the_best_of_the_set() {
    let (site, _controller, peer) = lone("").await;
    let (brokers, mut lines) = form_group(&site, &peer, &[1, 2]).await;
    drop(lines.remove(0));
    // Broker 3 has the longer log, but is not in the set.
    for broker in &brokers[1..] {
        broker.is_told(2, 2).await;
    }
    assert_eq!(poll(&peer).await, ((Some(2), 2), SyncStateSet { members: [2].into(), epoch: 3 }));
    assert_eq!(code_of(&peer, alter((1, 1), &[1], 2)).await, CONTROLLER_INVALID_MASTER);
    assert_eq!(brokers[0].register(&peer).await, (Some(2), 2));
}

#[tokio::test]
async fn a_silent_master_is_replaced_and_told_so() {
    let (site, _controller, peer) = lone("").await;
    let (brokers, _lines) = form_group(&site, &peer, &[1, 2, 3]).await;
    let _frozen = brokers[0].beat(&site.address(0), 1, 100).await;
    brokers[0].is_told(3, 2).await;
}

#[tokio::test]
async fn a_group_waits_for_its_set_unless_an_operator_allows_any_broker() {
    let (site, _controller, peer) = lone("").await;
    let (brokers, mut lines) = form_group(&site, &peer, &[1, 2]).await;
    ask(&peer, alter((1, 1), &[1], 2)).await;
    drop(lines.remove(0));
    eventually("there is no master", async || poll(&peer).await.0 == (None, 2)).await;
    assert_eq!(code_of(&peer, elect(2, false)).await, CONTROLLER_ELECT_MASTER_FAILED);
    assert_eq!(code_of(&peer, elect(2, true)).await, CONTROLLER_ELECT_MASTER_FAILED);

    let back = brokers[0].beat(&site.address(0), 1, LONG_MILLIS).await;
    brokers[0].is_told(1, 3).await;
    drop(back);
    eventually("there is no master", async || poll(&peer).await.0 == (None, 4)).await;

    let update = |text: &str| Frame::new(request::UPDATE_CONTROLLER_CONFIG).with_body(text.into());
    assert_eq!(code_of(&peer, update("controllerStorePath=/x")).await, NO_PERMISSION);
    ask(&peer, update("enableElectUncleanMaster=true")).await;
    brokers[2].is_told(3, 5).await;
    let shown = ask(&peer, Frame::new(request::GET_CONTROLLER_CONFIG)).await.body;
    assert!(str::from_utf8(&shown).unwrap().contains("enableElectUncleanMaster=true\n"));
}

#[tokio::test]
async fn a_set_changes_only_on_the_masters_current_word() {
    let (site, _controller, peer) = lone("").await;
    let (_brokers, mut lines) = form_group(&site, &peer, &[1, 2]).await;
    drop(lines.pop());
    let states = Frame::new(request::CONTROLLER_GET_SYNC_STATE_DATA).with_json(&[GROUP.name, "x"]);
    eventually("broker 3 is dead", async || {
        let states: GroupStates = ask(&peer, states.clone().unwrap()).await.json().unwrap();
        assert_eq!(Vec::from_iter(states.groups.keys()), [GROUP.name]);
        !states.groups[GROUP.name].not_in_sync_replicas[0].alive
    })
    .await;
    for (request, code) in [
        (alter((2, 1), &[2], 2), CONTROLLER_INVALID_MASTER),
        (alter((1, 0), &[1], 2), CONTROLLER_FENCED_MASTER_EPOCH),
        (alter((1, 1), &[1], 1), CONTROLLER_FENCED_SYNC_STATE_SET_EPOCH),
        (alter((1, 1), &[1, 9], 2), CONTROLLER_INVALID_REPLICAS),
        (alter((1, 1), &[1, 2], 2), CONTROLLER_ALTER_SYNC_STATE_SET_FAILED),
        (alter((1, 1), &[2], 2), CONTROLLER_ALTER_SYNC_STATE_SET_FAILED),
    ] {
        assert_eq!(code_of(&peer, request).await, code);
    }
    // Nobody waits for its answer, yet the poll behind it must tell its fate.
    peer.notify(alter((1, 1), &[1], 2)).unwrap();
    assert_eq!(poll(&peer).await.1, SyncStateSet { members: [1].into(), epoch: 3 });
}

#[tokio::test]
async fn a_live_master_stays_unless_an_operator_names_another() {
    let (site, _controller, peer) = lone("").await;
    let (brokers, _lines) = form_group(&site, &peer, &[1, 2]).await;
    let reply = call(&peer, elect(2, false)).await;
    assert_eq!((reply.code, role_in(&reply)), (CONTROLLER_MASTER_STILL_EXIST, (Some(1), 1)));
    assert_eq!(role_in(&ask(&peer, elect(2, true)).await), (Some(2), 2));
    brokers[0].is_told(2, 2).await;
}

#[tokio::test]
async fn a_restart_keeps_the_master_unless_that_restarted_too() {
    let (site, controller, peer) = lone("").await;
    let (brokers, _lines) = form_group(&site, &peer, &[1, 2]).await;
    controller.stop().await.unwrap();
    let _controller = site.start(0, 1, "").await;
    let (_, peer) = site.leader(&[0]).await;
    assert_eq!(brokers[1].register(&peer).await, (Some(1), 1));
    let _line = brokers[0].beat(&site.address(0), 1, LONG_MILLIS).await;
    brokers[0].register(&peer).await;
    brokers[0].is_told(1, 3).await;
    assert_eq!(brokers[0].register(&peer).await, (Some(1), 3));
}

#[tokio::test]
async fn an_id_is_given_out_once_and_a_group_has_a_bound() {
    let (_site, _controller, peer) = lone("").await;
    let forget = |ids| {
        let header = Forget { name: GROUP.name, ids, ..Forget::default() };
        Frame::new(request::CLEAN_BROKER_DATA).with_header(&header)
    };
    assert_eq!(code_of(&peer, claim(2, "a:1;5")).await, CONTROLLER_BROKER_ID_INVALID);
    assert_eq!(code_of(&peer, claim(1, "a\n:1;5")).await, CONTROLLER_INVALID_REQUEST);
    for id in (1..=32).chain([1]) {
        ask(&peer, claim(id, "a:1;5")).await;
    }
    assert_eq!(code_of(&peer, claim(1, "a:1;6")).await, CONTROLLER_BROKER_ID_INVALID);
    assert!(call(&peer, claim(33, "a:1;5")).await.remark.contains("32 brokers"));

    ask(&peer, elect(1, false)).await;
    for ids in [None, Some("1;2"), Some("two")] {
        assert_eq!(code_of(&peer, forget(ids)).await, CONTROLLER_INVALID_CLEAN_BROKER_METADATA);
    }
    ask(&peer, forget(Some("31;32"))).await;
    assert_eq!(code_of(&peer, claim(32, "b:1;7")).await, CONTROLLER_BROKER_ID_INVALID);
    ask(&peer, claim(next_id(&peer).await, "b:1;7")).await;
    assert_eq!(next_id(&peer).await, 34);
}
