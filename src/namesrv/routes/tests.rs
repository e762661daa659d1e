use std::sync::Arc;

use super::*;
use crate::config::Settings;
use crate::protocol::metadata::TopicConfig;

fn rules() -> RoutingRules {
    RoutingRules { acting_master: true, ..RoutingRules::read(&mut Settings::default()).unwrap() }
}

fn broker(address: &'static str, id: u64) -> BrokerHeader<'static> {
    BrokerHeader {
        cluster: "c",
        name: "b",
        address,
        id,
        acting_master: Some(true),
        ..BrokerHeader::default()
    }
}

fn register(
    routes: &mut Routes,
    broker: BrokerHeader,
    state_version: i64,
    now: Instant,
) -> Registered {
    let mut registration = Registration::default();
    registration.topics.data_version.state_version = state_version;
    registration.topics.topic_config_table =
        ["T", "U"].map(|name| (name.to_owned(), Arc::new(TopicConfig::new(name, 4)))).into();
    routes.register(&broker, registration, broker.id, rules(), now).unwrap()
}

fn addresses(routes: &Routes) -> Vec<(u64, String)> {
    routes
        .route("T", None, rules())
        .unwrap()
        .broker_datas
        .remove(0)
        .broker_addrs
        .into_iter()
        .collect()
}

#[test]
fn a_silent_master_expires_and_its_renewing_slave_stands_in_for_reads() {
    let (mut routes, start) = (Routes::new(1 << 20), Instant::now());
    register(&mut routes, broker("master:1", 0), 0, start);
    let slave = register(&mut routes, broker("slave:1", 1), 0, start);
    assert_eq!(slave.master.unwrap().0, "master:1");
    routes.renew(&broker("slave:1", 1), start + DEFAULT_LEASE / 2);

    let changes = routes.expire(start + DEFAULT_LEASE);

    assert_eq!((changes[0].id, changes[0].offline_address.as_deref()), (1, Some("master:1")));
    assert_eq!(addresses(&routes), [(0, "slave:1".into())]);
    assert_eq!(routes.route("T", None, rules()).unwrap().queue_datas[0].perm, permission::READ);
    assert!(routes.expire(start + 2 * DEFAULT_LEASE).is_empty());
    assert!(routes.route("T", None, rules()).is_none());
}

#[test]
fn a_deposed_master_cannot_take_its_id_back() {
    let (mut routes, now) = (Routes::new(1 << 20), Instant::now());
    register(&mut routes, broker("new:1", 1), 1, now);
    register(&mut routes, broker("new:1", 0), 2, now);
    register(&mut routes, broker("old:1", 0), 1, now);
    assert_eq!(addresses(&routes), [(0, "new:1".into())]);
}

#[test]
fn a_full_table_renews_what_it_has_and_takes_more_once_that_has_gone() {
    let (mut routes, now) = (Routes::new(8000), Instant::now());
    let join = |routes: &mut Routes, name: &str| {
        let mut registration = Registration::default();
        for topic in ["T", "U"] {
            registration.topics.topic_config_table.insert(topic.to_owned(), Arc::default());
        }
        let broker = BrokerHeader { name, ..broker("a:1", 0) };
        routes.register(&broker, registration, 0, rules(), now).map(drop)
    };
    let refused = (0..100).map(|id| id.to_string()).find(|name| join(&mut routes, name).is_err());
    let refused = refused.unwrap();
    assert_eq!(join(&mut routes, &refused), Err(RegisterError::Full(8000, "bytes of routes")));
    assert_eq!(join(&mut routes, "0"), Ok(()));

    let _ = routes.disconnect(0);
    assert_eq!(join(&mut routes, &refused), Ok(()));
}

#[test]
fn a_repeated_registration_renews_the_lease_and_is_read_again_once_it_would_matter() {
    let (mut routes, start) = (Routes::new(1 << 20), Instant::now());
    let (master, slave, later) = (broker("m:1", 0), broker("s:1", 1), start + DEFAULT_LEASE / 2);
    let join = |routes: &mut Routes| {
        for broker in [master, slave] {
            register(routes, broker, 0, start);
        }
        [master, slave].iter().for_each(|broker| routes.note_digest(broker, 7));
    };
    join(&mut routes);
    assert_eq!(routes.register_again(&master, 8, 0, start), None);
    routes.delete_topic("T", None);
    assert_eq!(routes.register_again(&master, 7, 0, start), None);

    join(&mut routes);
    assert_eq!(routes.register_again(&slave, 7, 1, later).unwrap().master.unwrap().0, "m:1");
    assert_eq!(routes.expire(start + DEFAULT_LEASE)[0].address, "s:1");
    // It now stands in, so its topics count.
    assert_eq!(routes.register_again(&slave, 7, 1, later), None);
}

#[test]
fn the_digests_of_topics_change_no_route() {
    let (mut random, now) = (fastrand::Rng::with_seed(9), Instant::now());
    let mut both = [(); 2].map(|()| Routes::new(1 << 20));
    let mut table = crate::protocol::metadata::TopicTable::default();
    for step in 0..5000 {
        let (name, id, action) =
            (["T", "U", "V"][random.usize(..3)], random.u64(..2), random.u8(..12));
        let broker = broker(["m:1", "s:1"][id as usize], id);
        let rules = RoutingRules { registration_deletes_topics: random.bool(), ..rules() };
        match random.u8(..6) {
            0 => drop(table.topic_config_table.remove(name)),
            1 | 2 => {
                let topic = TopicConfig::new(name, random.u32(1..3));
                table.topic_config_table.insert(name.to_owned(), Arc::new(topic));
            }
            _ => {}
        }
        table.data_version.state_version += random.i64(0..2);
        both[1].forget_digests();
        let [quick, plain] = both.each_mut().map(|routes| {
            match action {
                0 => routes.delete_topic(name, None),
                1 => drop(routes.change_permissions("b", |perm| perm ^ permission::WRITE)),
                2 => drop(routes.unregister(&broker)),
                _ => {
                    let registration = Registration { topics: table.clone(), ..Default::default() };
                    let _ = routes.register(&broker, registration, id, rules, now);
                }
            }
            ["T", "U", "V"].map(|name| routes.route(name, None, rules).map(|at| at.queue_datas))
        });
        assert_eq!(quick, plain, "step {step}");
    }
}
