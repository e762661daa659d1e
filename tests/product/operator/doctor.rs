//! Each trouble is caused, and is then all that the doctor finds.

use boostermq::acl::Signer;
use boostermq::cluster::{Cluster, Finding, Trouble};

use super::*;

impl Site {
    /// What the doctor finds if `meanwhile` happens between its two looks.
    async fn findings_around(&self, meanwhile: impl Future<Output = ()>) -> Vec<Finding> {
        let addresses = self.nameservers.split_terminator(';').map(str::to_owned).collect();
        let cluster = Cluster::new(addresses, Signer::default());
        let earlier = cluster.survey().await.unwrap();
        meanwhile.await;
        cluster.diagnose(&earlier.found, &cluster.survey().await.unwrap()).await.found
    }

    /// Runs the command, which must find only this, and gives the finding.
    #[track_caller]
    fn assert_finds(&self, trouble: &str, subject: &str, evidence: &str) -> Value {
        let output = self.run("doctor --watch 1 --json");
        let findings = &serde_json::from_slice::<Value>(&output.stdout).unwrap()["findings"];
        assert_eq!(column(findings, "trouble"), json!([trouble]), "{findings}");
        assert_eq!((output.status.code(), &findings[0]["subject"]), (Some(4), &json!(subject)));
        assert!(findings[0]["evidence"].as_str().unwrap().contains(evidence), "{findings}");
        findings[0].clone()
    }

    #[track_caller]
    fn assert_healthy(&self) {
        assert!(self.text("doctor --watch 1").starts_with("No trouble found"));
    }

    /// The command of a finding must cure it.
    fn assert_cured_by(&self, finding: &Value, more: &str) {
        let command = finding["command"].as_str().unwrap().strip_prefix("boostermq ").unwrap();
        self.text(&(command.replace('\'', "") + more));
        self.assert_healthy();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_healthy_cluster_gives_none_even_with_messages_on_their_way() {
    let mut site = Site::without_brokers().await;
    site.add_nameserver().await;
    site.add_broker("a", "").await;
    site.add_broker("b", "").await;
    site.text("topic create Orders --queues 2");
    let _members =
        [site.join("g", "1", "a||b", &[0]).await, site.join("g", "2", "b || a", &[1]).await];
    site.assert_healthy();

    site.send(&[], b"1").await;
    let keeps_up = async {
        site.commit("g", "Orders", 1).await;
        site.send(&[], b"2").await;
        site.send(&[], b"3").await;
    };
    let findings = site.findings_around(keeps_up).await;
    assert!(findings.is_empty(), "{findings:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn no_broker() {
    Site::without_brokers().await.assert_finds("no_broker", "cluster", "knows none");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_advertised_address_that_cannot_be_reached() {
    let mut site = Site::start(&["a"]).await;
    let astray = site.add_unreachable_broker().await;
    site.assert_finds("unreachable_broker", "b", &format!("It advertises {}", astray.address()));

    site.brokers.pop().unwrap().0.stop().await.unwrap();
    site.assert_finds("unreachable_broker", "b", "cannot connect");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_topic_on_only_some_brokers() {
    let mut site = Site::start(&["a"]).await;
    site.add_broker("apart", "brokerClusterName=Other").await;
    site.assert_healthy();
    site.add_broker("b", "").await;
    let finding = site.assert_finds("topic_on_some_brokers", "Orders", "on a, but not on b.");
    site.assert_cured_by(&finding, "");
}

#[tokio::test(flavor = "multi_thread")]
async fn nameservers_that_disagree_or_are_gone() {
    let mut site = Site::start(&["a"]).await;
    let late = site.add_nameserver().await;
    site.assert_finds("nameservers_disagree", &late, "broker a at");

    site.nameservers = format!("127.0.0.1:1;{}", site.namesrvs[0].address());
    site.assert_finds("unreachable_nameserver", "127.0.0.1:1", "cannot connect");
}

#[tokio::test(flavor = "multi_thread")]
async fn differing_subscriptions() {
    let site = Site::start(&["a"]).await;
    let _members =
        [site.join("g", "1", "paid", &[0]).await, site.join("g", "2", "new", &[1]).await];
    site.assert_finds("subscriptions_differ", "g", "2 takes Orders (new), 1 takes Orders (paid)");
}

#[tokio::test(flavor = "multi_thread")]
async fn duplicate_client_ids() {
    let site = Site::start(&["a"]).await;
    let _members =
        [site.join("g", "twin", "*", &[0]).await, site.join("g", "twin", "*", &[0]).await];
    site.assert_finds("duplicate_client_id", "g", "call themselves twin");
}

#[tokio::test(flavor = "multi_thread")]
async fn queues_without_a_consumer() {
    let site = Site::start(&["a"]).await;
    site.send(&[], b"1").await;
    site.commit("g", "Orders", 0).await;
    let offline = site.assert_finds("queues_without_consumer", "g", "Orders/a/0 for");
    assert!(offline["cure"].as_str().unwrap().starts_with("No consumer is online"));

    let _holds_the_other = site.join("g", "1", "*", &[1]).await;
    let online = site.assert_finds("queues_without_consumer", "g", "Orders/a/0 for");
    assert!(online["cure"].as_str().unwrap().starts_with("No member holds"));
    let _holds_it = site.join("g", "2", "*", &[0]).await;
    site.assert_healthy();
}

#[tokio::test(flavor = "multi_thread")]
async fn growing_lag() {
    let site = Site::start(&["a"]).await;
    let _stuck = site.join("g", "1", "*", &[0, 1]).await;
    site.send(&[], b"1").await;
    let findings = site.findings_around(async { drop(site.send(&[], b"2").await) }).await;
    assert!(
        matches!(&findings[..], [Finding { trouble: Trouble::GrowingLag, evidence, .. }] if evidence.contains("from 1 to 2")),
        "{findings:?}"
    );
    let shrinking = site.findings_around(site.commit("g", "Orders", 1)).await;
    assert!(shrinking.is_empty(), "{shrinking:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn dead_letters() {
    let site = Site::start(&["a"]).await;
    site.hand_back("g", &site.send(&[], b"1").await, -1).await;
    let finding = site.assert_finds("dead_letters", "g", "1 message.");
    assert!(String::from_utf8_lossy(&site.run("doctor").stdout).starts_with("Dead letters: g\n"));
    site.assert_cured_by(&finding, " --yes");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_disk_near_its_limit() {
    let site = Site::start(&["a"]).await;
    let used = site.json("cluster")["brokers"][0]["figures"]["disk_percent"].as_f64().unwrap();
    let limit = format!("diskSpaceWarningLevelRatio={}", used + 5.0);
    ask(site.peer(), Frame::new(request::UPDATE_BROKER_CONFIG).with_body(limit.into())).await;
    site.assert_finds("disk_near_limit", "a", &format!("past {}%", used + 5.0));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replica_behind_and_then_no_master() {
    let mut site = Site::start(&["a"]).await;
    site.add_broker("a", "brokerRole=SLAVE\nbrokerId=1").await;
    site.send(&[], b"1").await;
    eventually("the replica has caught up", async || {
        let ends = column(&column(&site.json("cluster")["brokers"], "figures"), "log_end");
        ends[0] == ends[1]
    })
    .await;
    site.assert_healthy();

    site.add_broker("a", "brokerRole=SLAVE\nbrokerId=2\nhaMasterAddress=127.0.0.1:1").await;
    site.assert_finds("replica_behind", "replica 2 of a", "of its master's log");

    site.brokers.remove(0).0.stop().await.unwrap();
    site.assert_finds("no_master", "a", "Only replicas");
    site.assert_fails("topic list", "a: it has no master");
}
