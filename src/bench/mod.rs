//! The load generator, for any RocketMQ broker. It runs on one thread and sends what the stock
//! Java client sends.

mod plan;

mod meter;

mod pacer;

mod producer;

mod consumer;

use std::convert::Infallible;
use std::ops::Range;

use futures_util::future::try_join_all;
pub use meter::Report;
pub use plan::{BenchError, Plan, Workload};
use tokio::time::sleep;

use self::meter::Meter;
use self::producer::Producer;
use crate::cluster::{CALL_LIMIT, Cluster};
use crate::message::{QueueOffset, names};
use crate::protocol::admin::CreateTopic;
use crate::protocol::metadata::permission;
use crate::protocol::{Frame, request};

pub async fn run(cluster: &Cluster, plan: &Plan) -> Result<Report, BenchError> {
    let address = &prepare_topic(cluster, plan).await?;
    let meter = &Meter::new(plan.pid);
    let ends = async || {
        let bounds =
            try_join_all((0..plan.queues).map(|id| cluster.bounds(address, &plan.topic, id)))
                .await?;
        Ok::<Vec<QueueOffset>, BenchError>(bounds.into_iter().map(|bounds| bounds.end).collect())
    };
    match plan.workload {
        Workload::Send => {
            measure_for_a_while(plan, meter, produce(address, plan, meter, u64::MAX)).await
        }
        Workload::Deliver => {
            let ranges: Vec<_> =
                ends().await?.into_iter().map(|end| end..QueueOffset::MAX).collect();
            let load = async {
                tokio::try_join!(
                    consume(cluster, address, plan, meter, ranges),
                    produce(address, plan, meter, u64::MAX)
                )
            };
            measure_for_a_while(plan, meter, load).await
        }
        Workload::Pull => {
            let starts = ends().await?;
            produce(address, plan, meter, plan.messages).await?;
            let ranges =
                starts.into_iter().zip(ends().await?).map(|(start, end)| start..end).collect();
            // What the broker still does for the backlog is no part of reading it.
            sleep(plan.warm_up).await;
            meter.start()?;
            consume(cluster, address, plan, meter, ranges).await?;
            meter.report()
        }
    }
}

/// The address of a broker that has the topic with enough queues.
async fn prepare_topic(cluster: &Cluster, plan: &Plan) -> Result<String, BenchError> {
    if let Some(placement) = cluster.placements(&plan.topic).await?.into_iter().next() {
        let queues = placement.queues.write_queue_nums.min(placement.queues.read_queue_nums);
        return if queues >= plan.queues {
            Ok(placement.address)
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
    Ok(any_broker.address)
}

async fn measure_for_a_while<T>(
    plan: &Plan,
    meter: &Meter,
    load: impl Future<Output = Result<T, BenchError>>,
) -> Result<Report, BenchError> {
    let endless_load = async {
        load.await?;
        std::future::pending::<Result<Infallible, BenchError>>().await
    };
    let measure = async {
        sleep(plan.warm_up).await;
        meter.start()?;
        sleep(plan.duration).await;
        meter.report()
    };
    tokio::select! {
        biased;
        report = measure => report,
        Err(error) = endless_load => Err(error),
    }
}

async fn produce(
    address: &str,
    plan: &Plan,
    meter: &Meter,
    messages: u64,
) -> Result<(), BenchError> {
    let mut producers = Vec::new();
    for index in 0..plan.connections {
        producers.push(Producer::connect(address, plan, meter, index).await?);
    }
    let (start, requests) =
        (std::time::Instant::now(), messages.div_ceil(u64::from(plan.connections * plan.batch)));
    try_join_all(producers.into_iter().map(|producer| producer.run(start, requests)))
        .await
        .map(drop)
}

async fn consume(
    cluster: &Cluster,
    address: &str,
    plan: &Plan,
    meter: &Meter,
    ranges: Vec<Range<QueueOffset>>,
) -> Result<(), BenchError> {
    let peer = &cluster.connect(address).await?;
    try_join_all(
        (0..).zip(ranges).map(|(id, range)| consumer::pull_range(peer, plan, meter, id, range)),
    )
    .await
    .map(drop)
}
