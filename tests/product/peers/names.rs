//! Names that would lead out of the store, in every field of every request that has one.

use std::path::Path;

use super::*;

const FIELDS: [&str; 9] = [
    "topic",
    "b",
    "originTopic",
    "consumerGroup",
    "group",
    "groupName",
    "producerGroup",
    "a",
    "brokerName",
];

fn has_escaped(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.to_string_lossy().contains("escaped"))
        || path.read_dir().into_iter().flatten().any(|entry| has_escaped(&entry.unwrap().path()))
}

#[tokio::test]
async fn no_request_makes_or_removes_a_file_by_a_name_with_a_path_in_it() {
    let target = Target::broker().await;
    let (peer, home) = (target.connect().await, target.home.path());
    std::fs::create_dir(home.join("store/kept")).unwrap();
    let absolute = home.join("escaped").display().to_string();
    let attack = async {
        for name in
            ["../escaped", "../kept", "..", ".", "%RETRY%/../../escaped", "escaped\0", &absolute]
        {
            let refusal = call(&peer, send(name, 0, "", b"x")).await;
            assert!(refusal.remark.contains("may hold only"), "{name}: {}", refusal.remark);

            let body = json!({"groupName": name, "topic": name, "consumerGroup": name});
            let codes = (0..400).chain(200_050..200_056);
            let requests = codes.flat_map(|code| {
                let request =
                    Frame { fields: send("Calm", 1, "", b"").fields, ..with_json(code, &body) };
                let request = with_field(with_field(request, "topic", "Other"), "readQueueNums", 1);
                let everywhere = FIELDS
                    .iter()
                    .fold(request.clone(), |request, field| with_field(request, field, name));
                [everywhere, with_field(request, "consumerGroup", name)]
            });
            futures_util::future::join_all(requests.map(|request| call(&peer, request))).await;
        }
    };
    target.withstand(attack).await;
    // A stop writes every queue to its files.
    target.process.signal(nix::sys::signal::Signal::SIGTERM);
    assert!(target.process.wait().success());
    assert!(!has_escaped(home) && home.join("store/kept").exists());
}
