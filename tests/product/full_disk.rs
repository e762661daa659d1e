//! A real file system that fills up: a small tmpfs, in a mount namespace of the broker's own.

use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use boostermq::clock::now_ms;
use boostermq::remoting::{Peer, connect};
use nix::sys::signal::Signal;
use tempfile::tempdir;

use crate::support::parked::*;
use crate::support::process::Process;
use crate::support::*;

static BODY: [u8; 20_000] = [7; 20_000];

/// Returns how many were stored, and why the next was not.
async fn send_until_refused(peer: &Peer) -> (usize, String) {
    for count in 0.. {
        let reply = call(peer, send("Bulk", 0, "", &BODY)).await;
        if reply.code != 0 {
            assert_eq!(reply.code, 14);
            return (count, reply.remark.to_string());
        }
    }
    unreachable!()
}

async fn sends_resume(peer: &Peer) {
    eventually("a send is stored", async || call(peer, send("Bulk", 1, "", &BODY)).await.code == 0)
        .await;
}

#[tokio::test]
#[ignore = "needs mount namespaces; scripts/test runs it"]
async fn a_full_disk_refuses_sends_serves_consumers_and_timers_and_recovers() {
    for flush in ["SYNC_FLUSH", "ASYNC_FLUSH"] {
        let home = tempdir().unwrap();
        let store = home.path().join("store");
        let settings = format!(
            "{SMALL}storePathRootDir={}\nflushDiskType={flush}\ncleanResourceInterval=50\n",
            store.display()
        );
        fs::write(home.path().join("broker.conf"), settings).unwrap();
        let script = r#"mkdir store && mount -t tmpfs -o size=16m small store && exec "$0" broker -c broker.conf"#;
        let mut broker = Process::spawn(
            Command::new("unshare")
                .args(["-rm", "sh", "-c", script, env!("CARGO_BIN_EXE_boostermq")])
                .current_dir(home.path()),
        );
        let peer = connect(&broker.text_between(", ", "] boot success")).await.unwrap();
        let inside = PathBuf::from(format!("/proc/{}/root{}", broker.id(), store.display()));
        let filler = inside.join("somebody-elses");
        fs::write(&filler, vec![1; 8 << 20]).unwrap();

        // Producers fill their share. The rest lets timers fire.
        let due = now_ms() + 2000;
        ask(&peer, timer("TIMER_DELIVER_MS", due, &BODY)).await;
        ask(&peer, timer("TIMER_DELIVER_MS", due + 3000, &BODY)).await;
        let (mut stored, cause) = send_until_refused(&peer).await;
        assert!(stored > 200 && cause.contains("diskSpaceWarningLevelRatio"), "{stored}: {cause}");
        read_at_least(&peer, "T", 1).await;

        // Somebody else takes the rest, to the last byte, and the second timer falls due.
        let mut file = fs::File::options().append(true).open(&filler).unwrap();
        while now_ms() < due + 3500 {
            while file.write_all(&[1; 4096]).is_ok() {}
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        stored += send_until_refused(&peer).await.0;
        assert_eq!(read_queue(&peer, "Bulk", 0).await.len(), stored);
        drop(file);
        fs::remove_file(&filler).unwrap();
        sends_resume(&peer).await;
        assert_eq!(read_at_least(&peer, "T", 2).await.len(), 2);

        // With no byte left, retention itself makes the room.
        send_until_refused(&peer).await;
        let mut file = fs::File::create(&filler).unwrap();
        while file.write_all(&[1; 4096]).is_ok() {}
        for log_file in fs::read_dir(inside.join("commitlog")).unwrap() {
            fs::File::open(log_file.unwrap().path())
                .unwrap()
                .set_modified(std::time::UNIX_EPOCH)
                .unwrap();
        }
        eventually("the first file is gone", async || {
            !inside.join(format!("commitlog/{:020}", 0)).exists()
        })
        .await;
        sends_resume(&peer).await;
        broker.signal(Signal::SIGTERM);
        assert!(broker.wait().success());
    }
}
