//! The load generator, for any RocketMQ broker. It runs on one thread and sends what the stock
//! Java client sends.

mod plan;

mod meter;

mod pacer;

mod link;

mod producer;

mod consumer;

mod popper;

use std::cell::Cell;
use std::convert::Infallible;
use std::ops::Range;

use futures_util::future::try_join_all;
pub use meter::Report;
pub use plan::{BenchError, Plan, Workload};
use tokio::task::{JoinSet, yield_now};
use tokio::time::sleep;

use self::meter::Meter;
use self::producer::Producer;
use crate::cluster::{CALL_LIMIT, Cluster, Placement};
use crate::message::{QueueOffset, names};
use crate::protocol::admin::CreateTopic;
use crate::protocol::messaging::ConsumerOffset;
use crate::protocol::metadata::{GroupConfig, permission};
use crate::protocol::{Frame, request};

pub async fn run(cluster: &Cluster, plan: &Plan) -> Result<Report, BenchError> {
    let mut spinner = JoinSet::new();
    if plan.spin {
        spinner.spawn(async {
            loop {
                yield_now().await;
            }
        });
    }
    let Placement { address, queues } = &prepare_topic(cluster, plan).await?;
    let meter = &Meter::new(plan.pid);
    let ends = async || {
        let bounds =
            try_join_all((0..plan.queues).map(|id| cluster.bounds(address, &plan.topic, id)))
                .await?;
        Ok::<Vec<QueueOffset>, BenchError>(bounds.into_iter().map(|bounds| bounds.end).collect())
    };
    match plan.workload {
        Workload::Send | Workload::Transaction => {
            measure_for_a_while(plan, meter, produce(address, plan, meter, u64::MAX)).await
        }
        Workload::Timer if plan.rate.is_none() => {
            // Unpaced, a broker may take timers faster than it fires them, so their number is fixed.
            let rounds = plan.messages.div_ceil(u64::from(plan.connections * plan.queues));
            let per_queue = rounds * u64::from(plan.connections);
            let ranges = ends().await?.into_iter().map(|end| end..end + per_queue).collect();
            meter.start()?;
            tokio::try_join!(
                consume(cluster, address, plan, meter, ranges),
                produce(address, plan, meter, per_queue * u64::from(plan.queues))
            )?;
            meter.report()
        }
        Workload::Deliver | Workload::Timer => {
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
        Workload::Pull | Workload::Tag | Workload::Sql | Workload::Pop => {
            let starts = ends().await?;
            if plan.workload == Workload::Pop {
                skip_to(cluster, address, plan, &starts).await?;
            }
            produce(address, plan, meter, plan.messages).await?;
            // What the broker still does for the backlog is no part of reading it.
            sleep(plan.warm_up).await;
            let ranges: Vec<_> =
                starts.into_iter().zip(ends().await?).map(|(start, end)| start..end).collect();
            meter.start()?;
            if plan.workload == Workload::Pop {
                let left = &Cell::new(ranges.iter().map(|range| range.end - range.start).sum());
                try_join_all(
                    (0..plan.connections).map(|_| {
                        popper::pop_and_ack(address, &queues.broker_name, plan, meter, left)
                    }),
                )
                .await?;
            } else {
                consume(cluster, address, plan, meter, ranges).await?;
            }
            meter.report()
        }
    }
}

/// Makes the plan's group start at `offsets`, so that it pops only this run's messages.
async fn skip_to(
    cluster: &Cluster,
    address: &str,
    plan: &Plan,
    offsets: &[QueueOffset],
) -> Result<(), BenchError> {
    let peer = cluster.connect(address).await?;
    peer.ask(
        Frame::new(request::UPDATE_AND_CREATE_SUBSCRIPTIONGROUP)
            .with_json(&GroupConfig::new(&plan.group))?,
        CALL_LIMIT,
    )
    .await?;
    for (id, offset) in (0..).zip(offsets) {
        let (queue_id, commit_offset) = (Some(id), Some(offset.cast_signed()));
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
async fn prepare_topic(cluster: &Cluster, plan: &Plan) -> Result<Placement, BenchError> {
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
        let timers_begin =
            plan.delay.filter(|_| plan.workload == Workload::Timer).unwrap_or_default();
        sleep(plan.warm_up + timers_begin).await;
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
    try_join_all(producers.into_iter().map(|producer| producer.run(start, requests))).await?;
    // Whoever reads these messages would wait for ever for one that was refused.
    meter.report()?.first_error.map_or(Ok(()), |error| Err(BenchError::Incomplete(error)))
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
