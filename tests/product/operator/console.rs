//! The console's guards, and its place in `standalone`. `compat-tests/console` uses its pages.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;

use super::*;
use crate::support::process::Process;

struct Console {
    address: String,
    _process: Process,
}

impl Console {
    fn start(command: &mut Command) -> Self {
        let mut process = Process::spawn(command.env("BOOSTERMQ_CONSOLE_PASSWORD", "sesame"));
        let address = process.text_between("The console is at http://", "/");
        Self { address: address.replace("localhost", "127.0.0.1"), _process: process }
    }

    /// The whole response. `headers` end with their line breaks.
    fn exchange(&self, line: &str, headers: &str, form: &str) -> String {
        let mut socket = TcpStream::connect(&self.address).unwrap();
        let kind = "Content-Type: application/x-www-form-urlencoded";
        let request = format!(
            "{line} HTTP/1.1\r\n{headers}{kind}\r\nContent-Length: {}\r\n\r\n{form}",
            form.len()
        );
        socket.write_all(request.as_bytes()).unwrap();
        let mut response = Vec::new();
        // A refusal may come with a reset, for the bytes that were not read.
        let _ = socket.read_to_end(&mut response);
        String::from_utf8(response).unwrap()
    }

    fn get(&self, path: &str) -> String {
        self.exchange(&format!("GET {path}"), LOCAL, "")
    }
}

const LOCAL: &str = "Host: localhost:1\r\n";
const OWN_PAGE: &str = "Host: localhost:1\r\nOrigin: http://localhost:1\r\n";

fn status(response: &str) -> &str {
    &response[9..12]
}

fn between<'a>(text: &'a str, start: &str, end: &str) -> &'a str {
    text.split_once(start).and_then(|(_, rest)| rest.split_once(end)).expect(text).0
}

fn token_in(page: &str) -> &str {
    between(page, r#"name="token" value=""#, "\"")
}

#[tokio::test(flavor = "multi_thread")]
async fn only_its_own_names_are_answered_and_every_answer_has_the_policy() {
    let site = Site::start(&["a"]).await;
    let console = Console::start(&mut site.command("console --listen 127.0.0.1:0 --host mq.test"));
    for (headers, expected) in [
        (LOCAL, "200"),
        ("Host: [::1]:8080\r\n", "200"),
        ("Host: MQ.test\r\n", "200"),
        ("Host: rebound.test\r\n", "403"),
        ("Host: localhost.rebound.test\r\n", "403"),
        ("Host: 192.0.2.1\r\n", "403"),
        ("", "403"),
        ("Host: localhost\r\nSec-Fetch-Site: cross-site\r\nSec-Fetch-Dest: image\r\n", "403"),
        ("Host: localhost\r\nSec-Fetch-Site: cross-site\r\nSec-Fetch-Dest: document\r\n", "200"),
        ("Host: localhost\r\nOrigin: http://other.test\r\n", "403"),
    ] {
        let response = console.exchange("GET /", headers, "");
        assert_eq!(status(&response), expected, "{headers}");
        assert!(
            response.contains("content-security-policy: default-src 'none'; script-src 'self';")
        );
    }
    assert_eq!(status(&console.get("/topics/Nothing")), "404");
    let reflected = console.get("/messages?topic=%3Cb%3E%22&q=%22%3E%3Cb%3E");
    assert!(reflected.contains("may hold only letters") && !reflected.contains("<b>"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_change_needs_both_the_origin_and_the_token() {
    let site = Site::start(&["a"]).await;
    site.hand_back("g", &site.send(&[], b"1").await, -1).await;
    site.commit("g", "Orders", 0).await;
    let console = Console::start(&mut site.command("console --listen 127.0.0.1:0"));
    let state =
        || ["lag", "dead_letters"].map(|field| site.json("group lag g")["group"][field].clone());

    for (path, form, after) in [
        ("/groups/g/reset", "topic=Orders&to=latest", [0, 1]),
        ("/dead-letters/g/resend", "to=group", [0, 0]),
    ] {
        let (before, line) = (state(), format!("POST {path}"));
        let signed = &format!("{form}&token={}", token_in(&console.get(&format!("{path}?{form}"))));
        for (headers, form, expected) in [
            (OWN_PAGE, form, "403"),
            (OWN_PAGE, &format!("{form}&token=guess"), "403"),
            (LOCAL, signed, "403"),
            ("Host: localhost:1\r\nOrigin: null\r\n", signed, "403"),
            ("Host: localhost:1\r\nOrigin: http://localhost:2\r\n", signed, "403"),
            (OWN_PAGE, &format!("{signed}&x={}", "x".repeat(16 << 10)), "413"),
        ] {
            assert_eq!(status(&console.exchange(&line, headers, form)), expected, "{headers}");
        }
        assert_eq!(state(), before);
        assert_eq!(status(&console.exchange(&line, OWN_PAGE, signed)), "303");
        assert_eq!(state(), after);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn beyond_loopback_it_needs_a_login_and_then_shows_nothing_without_it() {
    let site = Site::start(&["a"]).await;
    site.assert_fails("console --listen 0.0.0.0:0", "add --user");
    site.assert_fails("console --listen 0.0.0.0:0 --user admin", "BOOSTERMQ_CONSOLE_PASSWORD");
    let console = Console::start(&mut site.command("console --listen 127.0.0.1:0 --user admin"));
    for path in ["/", "/topics", "/messages/a/0/body", "/nothing"] {
        assert!(console.get(path).contains("location: /login\r\n"), "{path}");
    }
    assert_eq!(status(&console.get("/assets/../topics")), "404");
    let log_in = |headers, form| console.exchange("POST /login", headers, form);
    let right = "user=admin&password=sesame";
    for (headers, form) in [
        (OWN_PAGE, "user=admin&password=sesam"),
        (OWN_PAGE, "user=x&password=sesame"),
        (LOCAL, right),
    ] {
        let response = log_in(headers, form);
        assert!(status(&response) == "403" && !response.contains("set-cookie"), "{form}");
    }

    let cookie =
        between(&log_in(OWN_PAGE, right), "set-cookie: ", "; Path=/; HttpOnly; SameSite=Strict")
            .to_owned();
    let known = &format!("{OWN_PAGE}Cookie: a=b; {cookie}\r\n");
    let topics = console.exchange("GET /topics", known, "");
    assert!(topics.contains("Orders"));
    assert_eq!(
        status(&console.exchange(
            "GET /topics",
            &known.replace(&cookie, &format!("{cookie}x")),
            ""
        )),
        "303"
    );
    console.exchange("POST /logout", known, &format!("token={}", token_in(&topics)));
    assert_eq!(status(&console.exchange("GET /topics", known, "")), "303");
}

#[tokio::test(flavor = "multi_thread")]
async fn long_lists_come_in_pages_and_can_be_filtered() {
    let site = Site::start(&["a"]).await;
    let topics: Vec<_> = (0..120).map(|n| json!({"topicName": format!("T{n:03}")})).collect();
    let create = Frame::new(request::UPDATE_AND_CREATE_TOPIC_LIST)
        .with_json(&json!({"topicConfigList": topics}));
    ask(site.peer(), create.unwrap()).await;
    let console = Console::start(&mut site.command("console --listen 127.0.0.1:0"));
    for (query, rows, first) in
        [("", 50, "Orders"), ("page=1", 50, "T049"), ("page=99", 21, "T099"), ("q=t11", 10, "T110")]
    {
        let page = console.get(&format!("/topics?{query}"));
        assert_eq!(
            (page.matches("href=\"/topics/").count(), between(&page, "href=\"/topics/", "\"")),
            (rows, first)
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_page_says_what_it_lacks_and_leaves_out_recalled_timers() {
    let site = Site::start(&["a"]).await;
    site.send(&[("TIMER_DELAY_SEC", "3600")], b"kept-timer").await;
    let sent =
        ask(site.peer(), send("Orders", 0, "TIMER_DELAY_SEC\u{1}3600", b"recalled-timer")).await;
    let handle = sent.header::<SendReply>().unwrap().recall_handle.unwrap();
    let recall = boostermq::protocol::messaging::RecallMessage { topic: "Orders", handle };
    ask(site.peer(), Frame::new(request::RECALL_MESSAGE).with_header(&recall)).await;
    let _astray = site.add_unreachable_broker().await;

    let page = Console::start(&mut site.command("console --listen 127.0.0.1:0")).get("/delayed");
    assert!(page.contains("kept-timer") && !page.contains("recalled-timer"));
    assert!(page.contains("This page is incomplete") && page.contains("b: cannot connect"));
}

fn standalone(home: &Path, more: &str) -> Command {
    let line = format!("standalone --namesrv-port 0 --broker-port 0 {more}");
    boostermq(home, &Vec::from_iter(line.split(' ')))
}

#[test]
fn standalones_run_side_by_side_with_their_consoles_on_loopback_unless_they_have_a_login() {
    let home = tempdir().unwrap();
    let [plain, open, guarded] =
        ["--data a", "--data b --bind 0.0.0.0", "--data c --bind 0.0.0.0 --console-user admin"]
            .map(|flags| Console::start(&mut standalone(home.path(), flags)));
    let is_open =
        |console: &Console| TcpStream::connect(console.address.replace("0.0.1:", "0.0.2:")).is_ok();
    assert_eq!([&plain, &open, &guarded].map(is_open), [false, false, true]);
    assert!(
        open.get("/").contains("Brokers answering")
            && plain.get("/assets/console.css").contains("--accent")
    );
    assert_eq!(status(&guarded.get("/")), "303");
}

#[test]
fn a_taken_port_stops_standalone_only_if_it_was_asked_for() {
    let home = tempdir().unwrap();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let flags = format!("--console-port {}", taken.local_addr().unwrap().port());
    assert!(
        failure_of(standalone(home.path(), &flags).output().unwrap())
            .contains("choose another port")
    );

    // An address of its own, where no other test takes ports. If 8080 is taken already, all the better.
    let _usual = TcpListener::bind("127.0.80.80:8080");
    let port = TcpListener::bind("127.0.80.80:0").unwrap().local_addr().unwrap().port().to_string();
    let arguments =
        ["standalone", "--bind", "127.0.80.80", "--namesrv-port", &port, "--broker-port", "0"];
    let console = Console::start(&mut boostermq(home.path(), &arguments));
    assert!(!console.address.ends_with(":8080") && status(&console.get("/")) == "200");
}
