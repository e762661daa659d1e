//! The load generator, for any RocketMQ broker. It runs on one thread and sends what the stock
//! Java client sends.

mod plan;

mod meter;

mod pacer;

mod link;

mod topic;

mod producer;

mod consumer;

mod popper;

mod asker;

use std::cell::Cell;
use std::ops::Range;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::try_join_all;
pub use meter::Report;
pub use plan::{BenchError, Plan, Workload};
use tokio::task::{JoinSet, yield_now};
use tokio::time::sleep;

use self::asker::MadeUpBrokers;
use self::meter::Meter;
use self::producer::Producer;
use crate::cluster::{Cluster, Placement};
use crate::message::QueueOffset;

/// Thousands of connections or held pulls can take a broker some time.
const FIRST_MESSAGE_LIMIT: Duration = Duration::from_secs(60);

pub async fn run(cluster: &Cluster, plan: &Plan) -> Result<Report, BenchError> {
    let mut spinner = JoinSet::new();
    if plan.spin {
        spinner.spawn(async {
            loop {
                yield_now().await;
            }
        });
    }
    let meter = &Meter::new(plan.pid);
    if let (Workload::Route | Workload::Register, [nameserver, ..]) =
        (plan.workload, cluster.nameservers())
    {
        let brokers = MadeUpBrokers::register(nameserver, plan).await?;
        return match plan.workload {
            Workload::Route => measure_for_a_while(plan, meter, brokers.ask_routes(meter)).await,
            _ => measure_for_a_while(plan, meter, brokers.keep_registering(meter)).await,
        };
    }
    let Placement { address, queues } = &topic::prepare(cluster, plan).await?;
    let ends = async || {
        let bounds = topic::bounds(cluster, address, plan).await?;
        Ok::<Vec<_>, BenchError>(bounds.into_iter().map(|bounds| bounds.end).collect())
    };
    let backlog = async || {
        if plan.stored {
            return topic::bounds(cluster, address, plan).await;
        }
        let starts = ends().await?;
        produce(address, plan, meter, plan.backlog_requests()).await?;
        // What the broker still does for the backlog is no part of reading it.
        sleep(plan.warm_up).await;
        Ok(starts.into_iter().zip(ends().await?).map(|(start, end)| start..end).collect())
    };
    match plan.workload {
        _ if plan.fill => {
            meter.start()?;
            produce(address, plan, meter, plan.backlog_requests()).await?;
            meter.report()
        }
        Workload::Send | Workload::Transaction => {
            measure_for_a_while(plan, meter, produce(address, plan, meter, u64::MAX)).await
        }
        Workload::Timer if plan.rate.is_none() => {
            // Unpaced, a broker may take timers faster than it fires them, so their number is fixed.
            let rounds = plan.backlog_requests().div_ceil(plan.queues.into());
            let per_queue = rounds * u64::from(plan.connections);
            let ranges = ends().await?.into_iter().map(|end| end..end + per_queue).collect();
            meter.start()?;
            tokio::try_join!(
                consume(address, plan, meter, ranges),
                produce(address, plan, meter, rounds * u64::from(plan.queues))
            )?;
            meter.report()
        }
        Workload::Deliver | Workload::Timer => {
            let load = deliver(cluster, address, plan, meter).await?;
            measure_for_a_while(plan, meter, load).await
        }
        Workload::Lookup => {
            backlog().await?;
            measure_for_a_while(plan, meter, asker::look_up(address, plan, meter)).await
        }
        Workload::Pop => {
            let ranges = backlog().await?;
            topic::skip_to(cluster, address, plan, &ranges).await?;
            let left = &Cell::new(ranges.iter().map(|range| range.end - range.start).sum());
            let pop = |_| popper::pop_and_ack(address, &queues.broker_name, plan, meter, left);
            meter.start()?;
            try_join_all((0..plan.connections).map(pop)).await?;
            meter.report()
        }
        Workload::Pull | Workload::Tag | Workload::Sql => {
            let ranges = backlog().await?;
            let read = async {
                meter.start()?;
                consume(address, plan, meter, ranges).await?;
                meter.report()
            };
            if !plan.stored || plan.rate.is_none() {
                return read.await;
            }
            let topic = format!("{}_live", plan.topic);
            let live = &Plan { workload: Workload::Deliver, topic, groups: 1, ..plan.clone() };
            let address = &topic::prepare(cluster, live).await?.address;
            let load = deliver(cluster, address, live, meter).await?;
            under_load(sleep(plan.warm_up).then(|()| read), load).await
        }
        Workload::Route | Workload::Register => Err(BenchError::NoBroker),
    }
}

async fn measure_for_a_while<T>(
    plan: &Plan,
    meter: &Meter,
    load: impl Future<Output = Result<T, BenchError>>,
) -> Result<Report, BenchError> {
    let measure = async {
        let given_up_at = Instant::now() + plan.delay.unwrap_or_default() + FIRST_MESSAGE_LIMIT;
        while !meter.has_counted() && Instant::now() < given_up_at {
            sleep(Duration::from_millis(10)).await;
        }
        sleep(plan.warm_up).await;
        meter.start()?;
        sleep(plan.duration).await;
        meter.report()
    };
    under_load(measure, load).await
}

async fn under_load<T>(
    measure: impl Future<Output = Result<Report, BenchError>>,
    load: impl Future<Output = Result<T, BenchError>>,
) -> Result<Report, BenchError> {
    let endless_load = async {
        load.await?;
        std::future::pending::<Result<!, BenchError>>().await
    };
    tokio::select! {
        biased;
        report = measure => report,
        Err(error) = endless_load => Err(error),
    }
}

/// Gives the load of sending to held pulls.
async fn deliver(
    cluster: &Cluster,
    address: &str,
    plan: &Plan,
    meter: &Meter,
) -> Result<impl Future<Output = Result<((), ()), BenchError>>, BenchError> {
    let bounds = topic::bounds(cluster, address, plan).await?;
    let ranges = bounds.into_iter().map(|bounds| bounds.end..QueueOffset::MAX).collect();
    Ok(async move {
        tokio::try_join!(
            consume(address, plan, meter, ranges),
            produce(address, plan, meter, u64::MAX)
        )
    })
}

/// Each connection makes `requests`.
async fn produce(
    address: &str,
    plan: &Plan,
    meter: &Meter,
    requests: u64,
) -> Result<(), BenchError> {
    let mut producers = Vec::new();
    for index in 0..plan.connections {
        producers.push(Producer::connect(address, plan, meter, index).await?);
    }
    let start = Instant::now();
    try_join_all(producers.into_iter().map(|producer| producer.run(start, requests))).await?;
    // Whoever reads these messages would wait for ever for one that was refused.
    meter.report()?.first_error.map_or(Ok(()), |error| Err(BenchError::Incomplete(error)))
}

async fn consume(
    address: &str,
    plan: &Plan,
    meter: &Meter,
    ranges: Vec<Range<QueueOffset>>,
) -> Result<(), BenchError> {
    let pull = |number| {
        let group =
            if number == 0 { plan.group.clone() } else { format!("{}_{number}", plan.group) };
        consumer::pull_ranges(address, plan, meter, group, ranges.clone())
    };
    try_join_all((0..plan.groups).map(pull)).await.map(drop)
}
