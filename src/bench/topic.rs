//! Getting a plan's topic ready.

use std::ops::Range;

use futures_util::{StreamExt, TryStreamExt, stream};

use super::plan::{BenchError, Plan};
use crate::cluster::{CALL_LIMIT, Cluster, Placement};
use crate::message::{QueueOffset, names};
use crate::protocol::admin::CreateTopic;
use crate::protocol::messaging::ConsumerOffset;
use crate::protocol::metadata::{GroupConfig, permission};
use crate::protocol::{Frame, request};

/// Of each of the plan's queues.
pub async fn bounds(
    cluster: &Cluster,
    address: &str,
    plan: &Plan,
) -> Result<Vec<Range<QueueOffset>>, BenchError> {
    let asked = stream::iter(0..plan.queues).map(|id| cluster.bounds(address, &plan.topic, id));
    Ok(asked.buffered(128).try_collect().await?)
}

/// Makes the plan's group start with `ranges`, so that it pops only this run's messages.
pub async fn skip_to(
    cluster: &Cluster,
    address: &str,
    plan: &Plan,
    ranges: &[Range<QueueOffset>],
) -> Result<(), BenchError> {
    let peer = cluster.connect(address).await?;
    peer.ask(
        Frame::new(request::UPDATE_AND_CREATE_SUBSCRIPTIONGROUP)
            .with_json(&GroupConfig::new(&plan.group))?,
        CALL_LIMIT,
    )
    .await?;
    for (id, range) in (0..).zip(ranges) {
        let (queue_id, commit_offset) = (Some(id), Some(range.start.cast_signed()));
        let update = ConsumerOffset {
            group: &plan.group,
            topic: &plan.topic,
            queue_id,
            commit_offset,
            zero_if_not_found: None,
        };
        peer.ask(Frame::new(request::UPDATE_CONSUMER_OFFSET).with_header(&update), CALL_LIMIT)
            .await?;
    }
    Ok(())
}

/// A broker that has the topic with enough queues.
pub async fn prepare(cluster: &Cluster, plan: &Plan) -> Result<Placement, BenchError> {
    if let Some(placement) = cluster.placements(&plan.topic).await?.into_iter().next() {
        let queues = placement.queues.write_queue_nums.min(placement.queues.read_queue_nums);
        return if queues >= plan.queues {
            Ok(placement)
        } else {
            Err(BenchError::TooFewQueues(queues))
        };
    }
    let any_broker = cluster
        .placements(names::BENCHMARK_TOPIC)
        .await?
        .into_iter()
        .next()
        .ok_or(BenchError::NoBroker)?;
    let create = CreateTopic {
        topic: &plan.topic,
        default_topic: names::AUTO_CREATE_TOPIC,
        read_queues: plan.queues,
        write_queues: plan.queues,
        perm: permission::READ_WRITE,
        filter_type: "SINGLE_TAG",
        ..CreateTopic::default()
    };
    let request = Frame::new(request::UPDATE_AND_CREATE_TOPIC).with_header(&create);
    cluster.connect(&any_broker.address).await?.ask(request, CALL_LIMIT).await?;
    Ok(any_broker)
}
