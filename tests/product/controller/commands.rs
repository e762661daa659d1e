//! The controller as a process, and its settings.

use nix::sys::signal::Signal;

use super::*;
use crate::support::process::{Process, boostermq, failure_of, stdout_of};

fn spawn(site: &Site, command: &str, more: &str, title: &str) -> Process {
    std::fs::write(site.home.path().join("file"), site.file(0, 1) + more).unwrap();
    let mut process = Process::spawn(&mut boostermq(site.home.path(), &[command, "-c", "file"]));
    assert_eq!(process.text_between("The Con", " boot success"), title["Con".len()..]);
    process
}

#[tokio::test]
async fn what_was_answered_survives_a_kill_and_a_nameserver_can_take_the_store_over() {
    let site = Site::new();
    let process = spawn(&site, "controller", "listenPort=1", "Controller Server");
    let (_, peer) = site.leader(&[0]).await;
    let _group = form_group(&site, &peer, &[1, 3]).await;
    stdout_of(boostermq(site.home.path(), &["health", &site.address(0)]).output().unwrap());
    drop(process);

    let embedded = "listenPort=0\nenableControllerInNamesrv=true";
    let process = spawn(&site, "namesrv", embedded, "ControllerManager");
    let (_, peer) = site.leader(&[0]).await;
    assert_eq!(
        poll(&peer).await,
        ((Some(1), 1), SyncStateSet { members: [1, 3].into(), epoch: 2 })
    );
    process.signal(Signal::SIGTERM);
    assert!(process.wait().success());
}

#[test]
fn either_kind_of_java_file_is_read_and_a_bad_one_is_explained() {
    let home = tempfile::tempdir().unwrap();
    let print = |text: &str| {
        std::fs::write(home.path().join("file"), text).unwrap();
        boostermq(home.path(), &["controller", "-c", "file", "-p"]).output().unwrap()
    };
    let example = include_str!("../../../config/controller.conf");
    let jraft = "controllerType=jRaft\njRaftServerId=b:9881\njRaftInitConf=a:9880,b:9881\n\
                 jRaftControllerRPCAddr=a:9770,b:9771";
    let dashes = "controllerDLegerPeers=n0-host-a:1;n1-host-b:2;\ncontrollerDLegerSelfId=n1";
    for (text, port) in [(example, 9878), (jraft, 9771), (dashes, 2)] {
        assert!(stdout_of(print(text)).contains(&format!("\nlistenPort={port}\n")));
    }
    for (text, cause) in [
        ("", "controllerDLegerPeers"),
        ("controllerDLegerPeers=n0-a:1;n1-a:1", "distinct"),
        ("controllerDLegerPeers=../n0-a:1", "NAME-HOST:PORT"),
        (
            "controllerDLegerPeers=n0-a:1\ncontrollerDLegerSelfId=n1",
            "line 2: controllerDLegerSelfId",
        ),
    ] {
        assert!(failure_of(print(text)).contains(cause), "{text}");
    }
}
