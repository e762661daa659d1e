//! What is checked after every start, and at the end of a store's life.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use boostermq::protocol::metadata::TopicConfig;
use boostermq::protocol::{request, response};
use fastrand::Rng;

use super::client::{Client, about_topic};
use super::model::{Presence, Reading, TOPICS};
use crate::support::PATIENCE;

/// After a start, the keys of this many of the newest messages are sought, and of as many others.
const KEYS_SOUGHT: usize = 16;

pub async fn after_start(client: &Client<'_>, rng: &mut Rng) -> Result<()> {
    let mut readings = Vec::new();
    for topic in 0..TOPICS.len() {
        if check_topic(client, topic).await? == Presence::Present {
            let queues = client.model.borrow().queues_of(topic);
            for queue in queues {
                readings.push(client.read(queue, 0).await?);
            }
        }
    }
    client.model.borrow_mut().reconcile(&readings)?;
    for reading in &readings {
        check_offset(client, reading).await?;
    }
    let findable = client.model.borrow().findable();
    let newest = findable.iter().rev().take(KEYS_SOUGHT);
    for id in newest.chain(rng.choose_multiple(&findable, KEYS_SOUGHT)) {
        client.find_by_key(*id).await?;
    }
    Ok(())
}

async fn check_topic(client: &Client<'_>, topic: usize) -> Result<Presence> {
    let request = about_topic(request::GET_TOPIC_CONFIG, topic);
    let reply = client.call(request, &[0, response::TOPIC_NOT_EXIST]).await?;
    let config = (reply.code == 0).then(|| serde_json::from_slice::<TopicConfig>(&reply.body));
    let found = config.transpose()?.map(|config| config.read_queue_nums as usize);
    let known = &client.model.borrow().topics[topic];
    let expected = (known.presence == Presence::Present).then_some(known.queues.len());
    ensure!(
        found == expected || known.presence == Presence::InDoubt,
        "lost: a change to topic {}, which has {found:?} queues and not {expected:?}",
        TOPICS[topic]
    );
    Ok(known.presence)
}

async fn check_offset(client: &Client<'_>, Reading { queue, bounds, .. }: &Reading) -> Result<()> {
    let stored = client.stored_offset(*queue).await?;
    let mut model = client.model.borrow_mut();
    let known = model.queue(*queue);
    let least = if known.commit_is_saved { known.committed } else { 0 };
    let allowed = least..=known.consumed.min(bounds.end);
    ensure!(allowed.contains(&stored), "the offset of {queue:?} is {stored}, not in {allowed:?}");
    known.committed = stored;
    Ok(())
}

/// Waits for all that is parked or in flight, and seeks every key.
pub async fn at_the_end(client: &Client<'_>, rng: &mut Rng) -> Result<()> {
    let (mut deadline, limit) = (Instant::now() + PATIENCE, Instant::now() + 10 * PATIENCE);
    loop {
        client.catch_up_with_main().await?;
        let Some(debt) = client.model.borrow().debt() else { break };
        if Instant::now() > deadline {
            bail!(debt);
        }
        // A backlog takes long on a busy machine.
        while Instant::now() < limit && client.pop(rng, 100).await? {
            deadline = Instant::now() + PATIENCE;
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    let findable = client.model.borrow().findable();
    for id in findable {
        client.find_by_key(id).await?;
    }
    Ok(())
}
