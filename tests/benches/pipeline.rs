//! `make bench`: the pipeline's throughput, each figure beside a baseline from the same run.
//!
//! The events are those of the recorded run in `captures/`, repeated for eight jobs at a time.

#![expect(clippy::unwrap_used, reason = "a benchmark fails by panicking")]

use std::cell::RefCell;
use std::hint::black_box;
use std::io::{BufWriter, Write};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

use gpuwhy_config::{Config, Correlate, TransformSettings};
use gpuwhy_model::{Body, Event, Id, Meter, Mono, Pid, Timestamp};
use gpuwhy_sinks::{Context, Inbox, Mail};
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

const JOBS: u32 = 8;
const RECORDS: usize = 1_000_000;
const REPEATS: usize = 5;

fn recorded() -> Vec<Event> {
    let text = std::fs::read_to_string(gpuwhy_tests::hog_capture()).unwrap();
    let frames = text
        .lines()
        .skip(1)
        .map(|line| serde_json::from_str::<serde_json::Value>(&line[9..]).unwrap());
    let events = frames
        .filter_map(|frame| frame["batch"][1]["events"].as_array().cloned())
        .flatten();
    let mut events: Vec<Event> = events
        .map(|event| serde_json::from_value(event).unwrap())
        .collect();
    events.sort_by_key(|event| event.at);
    events
}

/// The event as it would be for another job, later.
fn shifted(event: &Event, pid: Pid, by: Duration) -> Arc<Event> {
    let mut event = Event {
        at: event.at + by,
        ..event.clone()
    };
    match &mut event.body {
        Body::CudaActivity(activity) => {
            activity.process.pid = pid;
            for caller in &mut activity.callers {
                caller
                    .launches
                    .iter_mut()
                    .chain(&mut caller.waits)
                    .for_each(|tally| tally.last = tally.last + by);
                caller
                    .in_flight
                    .iter_mut()
                    .for_each(|call| call.since = call.since + by);
            }
        }
        Body::Ledger(ledger) => ledger.process.pid = pid,
        _ => {}
    }
    Arc::new(event)
}

/// Eight jobs at a time that each run the whole recording: warm-up, a hog, recovery and exit.
fn with_incidents(recorded: &[Event]) -> Vec<Arc<Event>> {
    let length = recorded[recorded.len() - 1].at - recorded[0].at + Duration::from_secs(1);
    let rounds = (0..).flat_map(|round| {
        recorded.iter().flat_map(move |event| {
            (0..JOBS)
                .map(move |job| shifted(event, Pid(1 + round % 16 * JOBS + job), length * round))
        })
    });
    rounds.take(RECORDS).collect()
}

/// Eight jobs that go on for hours as the recording does in the second before its hog.
fn steady(recorded: &[Event]) -> Vec<Arc<Event>> {
    let ticks: Vec<_> = recorded
        .iter()
        .filter(|event| matches!(event.body, Body::CudaActivity(_)))
        .map(|event| event.at)
        .collect();
    let (from, to) = (ticks[4], ticks[14]);
    let second: Vec<_> = recorded
        .iter()
        .filter(|event| from < event.at && event.at <= to)
        .collect();
    let rounds = (0..).flat_map(|round| {
        second.iter().flat_map(move |event| {
            (1..=JOBS).map(move |job| shifted(event, Pid(job), (to - from) * round))
        })
    });
    rounds.take(RECORDS).collect()
}

/// Says how many chains there were.
fn correlate(events: &[Arc<Event>]) -> usize {
    let mut transform =
        gpuwhy_transforms::build(&TransformSettings::Correlate(Correlate::default()));
    let (mut made, mut chains) = (Vec::new(), 0);
    let mut count = |made: &mut Vec<Arc<Event>>| {
        let is_chain = |event: &Arc<Event>| matches!(event.body, Body::Chain(_));
        chains += made.drain(..).filter(is_chain).count();
    };
    for event in events {
        transform.process(event, &mut made);
        count(&mut made);
    }
    transform.advance(Mono::MAX, &mut made);
    count(&mut made);
    chains
}

/// Hands over its events in batches, as fast as they are taken.
struct Feed<'a>(RefCell<&'a [Arc<Event>]>);

impl Inbox for Feed<'_> {
    async fn receive(&self) -> Mail {
        let mut rest = self.0.borrow_mut();
        let events;
        (events, *rest) = rest.split_at(rest.len().min(1000));
        Mail {
            events: events.to_vec(),
            last: rest.is_empty(),
            ..Mail::default()
        }
    }
}

fn through_sink(keys: &str, records: &[Arc<Event>]) {
    let config = Config::parse(
        &format!("[sources.a]\ntype = 'proc'\n[sinks.b]\ninputs = ['a']\n{keys}"),
        "bench".as_ref(),
    )
    .unwrap();
    let context = Context {
        name: "sinks.b".into(),
        meter: Meter::default(),
        data_dir: None,
        may_wait: true,
    };
    let ending = gpuwhy_sinks::run(&config.sinks[0], &context, Feed(records.into()), || {});
    assert!(ending.unwrap().is_complete());
    assert_eq!(
        context.meter.read("", Timestamp::now()).events_out,
        records.len() as u64
    );
}

fn plain_file(records: &[Arc<Event>]) {
    let mut file = BufWriter::with_capacity(1 << 20, tempfile::tempfile().unwrap());
    for record in records {
        serde_json::to_writer(&mut file, &record.record()).unwrap();
        file.write_all(b"\n").unwrap();
    }
    file.flush().unwrap();
}

fn plain_producer(brokers: &str, records: &[Arc<Event>]) {
    let options = [
        ("bootstrap.servers", brokers),
        ("enable.idempotence", "true"),
        ("compression.type", "lz4"),
    ];
    let config: rdkafka::ClientConfig = options
        .into_iter()
        .map(|(key, value)| (key.to_owned(), value.to_owned()))
        .collect();
    let producer: BaseProducer = config.create().unwrap();
    for record in records {
        let json = serde_json::to_vec(&record.record()).unwrap();
        while producer
            .send(BaseRecord::to("bench").key(&*record.host).payload(&json))
            .is_err()
        {
            producer.poll(Duration::from_millis(10));
        }
        producer.poll(Duration::ZERO);
    }
    producer.flush(Duration::from_secs(60)).unwrap();
}

/// Prints the median rates, and says whether the target was met.
fn compare(
    name: &str,
    target: f64,
    count: usize,
    mut subject: impl FnMut(),
    baseline_name: &str,
    mut baseline: impl FnMut(),
) -> bool {
    let rate = |work: &mut dyn FnMut()| {
        let start = Instant::now();
        work();
        count as f64 / start.elapsed().as_secs_f64()
    };
    let (mut ours, mut theirs): (Vec<_>, Vec<_>) = (0..REPEATS)
        .map(|_| (rate(&mut subject), rate(&mut baseline)))
        .unzip();
    ours.sort_by(f64::total_cmp);
    theirs.sort_by(f64::total_cmp);
    let (ours, theirs) = (ours[REPEATS / 2], theirs[REPEATS / 2]);
    let verdict = if ours >= target { "met" } else { "MISSED" };
    println!(
        "{name:<34} {ours:>9.0}/s  target {target:>7.0} {verdict:<6}  {:.2} of {baseline_name} ({theirs:.0}/s)",
        ours / theirs
    );
    ours >= target
}

fn main() -> ExitCode {
    let recorded = recorded();
    let reads =
        gpuwhy_transforms::build(&TransformSettings::Correlate(Correlate::default())).reads();
    let read: Vec<_> = recorded
        .iter()
        .filter(|event| reads(event))
        .cloned()
        .collect();
    let mut all_met = true;
    for (name, events, has_chains) in [
        ("correlate, healthy jobs", steady(&read), false),
        (
            "correlate, an incident every 6 s",
            with_incidents(&read),
            true,
        ),
    ] {
        let copy = || {
            events
                .iter()
                .for_each(|event| drop(black_box(Event::clone(event))))
        };
        all_met &= compare(
            name,
            1e6,
            events.len(),
            || assert_eq!(correlate(&events) > 0, has_chains),
            "copying each event",
            copy,
        );
    }

    let public = recorded
        .iter()
        .filter(|event| event.kind().is_some())
        .cycle()
        .zip(0..);
    let records: Vec<_> = public
        .take(RECORDS)
        .map(|(event, id)| {
            Arc::new(Event {
                id: Id(id).derive(""),
                ..event.clone()
            })
        })
        .collect();
    let to_file = || {
        let folder = tempfile::tempdir().unwrap();
        through_sink(
            &format!("type = 'file'\npath = {:?}", folder.path().join("records")),
            &records,
        );
    };
    all_met &= compare(
        "file",
        2e5,
        records.len(),
        to_file,
        "serde_json to a buffered file",
        || plain_file(&records),
    );

    let cluster = MockCluster::new(1).unwrap();
    cluster.create_topic("bench", 4, 1).unwrap();
    let brokers = cluster.bootstrap_servers();
    let to_kafka = || {
        through_sink(
            &format!("type = 'kafka'\nbrokers = [{brokers:?}]\ntopic = 'bench'"),
            &records,
        )
    };
    all_met &= compare(
        "kafka",
        1e5,
        records.len(),
        to_kafka,
        "a bare producer",
        || plain_producer(&brokers, &records),
    );
    if all_met {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}
