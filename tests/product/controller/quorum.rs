//! Several controllers: lost stores, snapshots, and changes of members.

use boostermq::controller::Operation;
use futures_util::future::join_all;

use super::*;

/// So that a newcomer needs a snapshot.
const SHORT_LOG: &str = "controllerSnapshotEntries=2";

async fn three() -> (Site, Vec<Controller>, SyncStateSet) {
    let site = Site::new();
    let controllers = join_all((0..3).map(|index| site.start(index, 3, SHORT_LOG))).await;
    let (_, leader) = site.leader(&[0, 1, 2]).await;
    let (_brokers, lines) = form_group(&site, &leader, &[1, 2]).await;
    let set = poll(&leader).await.1;
    // Their close would start an election.
    std::mem::forget(lines);
    (site, controllers, set)
}

/// Asks until the answer comes from a leader.
async fn agreed_set(site: &Site, candidates: &[usize]) -> SyncStateSet {
    let mut set = None;
    eventually("a leader answers", async || {
        let request = about_group(request::CONTROLLER_GET_REPLICA_INFO);
        let reply = call(&site.leader(candidates).await.1, request).await;
        set = reply.accepted().ok().map(|reply| reply.json().unwrap());
        set.is_some()
    })
    .await;
    set.unwrap()
}

#[tokio::test]
async fn a_wiped_controller_is_taken_back_as_a_newcomer() {
    let (site, controllers, set) = three().await;
    let founders = site.voters(0).await;
    join_all(controllers.into_iter().map(Controller::stop)).await;
    site.wipe(0);
    let mut controllers = join_all((0..3).map(|index| site.start(index, 3, SHORT_LOG))).await;
    eventually("the first has a vote under a new id", async || {
        let voters = site.voters(0).await;
        voters.len() == 3 && voters.difference(&founders).count() == 1
    })
    .await;
    controllers.remove(1).stop().await.unwrap();
    assert_eq!(agreed_set(&site, &[0, 2]).await, set);
}

#[tokio::test]
async fn the_registry_outlives_all_of_its_founders() {
    let (site, controllers, set) = three().await;
    let _newcomer = site.start(3, 4, SHORT_LOG).await;
    let (operator, addresses) = (Operator::default(), [0, 1, 2, 3].map(|at| site.address(at)));
    let perform = async |operation: &Operation| {
        let leader = operator.leader(&addresses).await?;
        operator.perform::<()>(&leader, operation).await
    };
    let seat = |index| format!("n{index}-{}", site.address(index)).parse().unwrap();
    for (operation, cause) in [
        (Operation::Add(seat(4)), "does not answer"),
        (Operation::Rejoin(seat(3)), "controller add n3-"),
        (Operation::Remove("n7".to_owned()), "no controller is named"),
    ] {
        eventually(cause, async || {
            perform(&operation).await.unwrap_err().to_string().contains(cause)
        })
        .await;
    }
    let removals = (0..3).map(|index| Operation::Remove(format!("n{index}")));
    for (operation, voters) in
        [Operation::Add(seat(3))].into_iter().chain(removals).zip([4, 3, 2, 1])
    {
        eventually("the members have changed", async || {
            // Refused while a leader that removed itself hands over.
            let _ = perform(&operation).await;
            site.voters(3).await.len() == voters
        })
        .await;
    }
    site.leader(&[3]).await;
    join_all(controllers.into_iter().map(Controller::stop)).await;
    assert_eq!(agreed_set(&site, &[3]).await, set);
}

#[tokio::test]
async fn a_controller_moves_to_a_new_address_with_its_store() {
    let (site, mut controllers, set) = three().await;
    controllers.pop().unwrap().stop().await.unwrap();
    let file = site.file(2, 3).replace(&site.address(2), &site.address(5));
    let _moved = site.start(2, 3, &file).await;
    eventually("it has heard of its own move", async || {
        let status = Operator::default().status(&site.address(5)).await.unwrap();
        status.voters[&status.id] == status.seat
    })
    .await;
    controllers.remove(0).stop().await.unwrap();
    assert_eq!(agreed_set(&site, &[1, 5]).await, set);
}
