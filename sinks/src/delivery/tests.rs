//! The layer as a whole, against a scripted transport and on a clock that only waits move.

use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;

use gpuwhy_config::Config;
use gpuwhy_model::{
    Body, Change, Event, Id, Lost, Meter, Mono, Pid, Process, ProcessEvent, Timestamp,
};
use tokio::time::sleep;

use super::*;
use crate::Mail;

fn numbered(number: u64, body: Body) -> Arc<Event> {
    Arc::new(Event {
        id: Id(number.into()),
        at: Mono(1),
        time: Timestamp::UNIX_EPOCH,
        host: "gpu-17".into(),
        labels: Default::default(),
        body,
    })
}

/// As heavy as a vital one.
pub(super) fn bulk(number: u64) -> Arc<Event> {
    numbered(number, Body::Internal(Default::default()))
}

pub(super) fn vital(number: u64) -> Arc<Event> {
    let process = Process {
        pid: Pid(1),
        comm: "job".into(),
        start_ticks: 1,
        identity: Default::default(),
    };
    numbered(
        number,
        Body::ProcessEvent(ProcessEvent {
            process,
            change: Change::Exec,
        }),
    )
}

pub(super) fn numbers(events: &[Arc<Event>]) -> Vec<u64> {
    events.iter().map(|event| event.id.0 as u64).collect()
}

impl Outcome {
    fn dropped(records: usize, reason: Loss, detail: impl Into<String>) -> Self {
        Self {
            dropped: vec![Dropped {
                records,
                reason,
                detail: detail.into(),
            }],
            retry: None,
        }
    }

    fn retry(after: Option<Duration>, detail: impl Into<String>) -> Self {
        Self {
            dropped: Vec::new(),
            retry: Some(Retry {
                remaining: None,
                after,
                detail: detail.into(),
            }),
        }
    }
}

/// Each mail comes at its time, in milliseconds. The last one ends the inbox.
struct Script(RefCell<VecDeque<(Instant, Vec<Arc<Event>>)>>);

impl Inbox for Script {
    async fn receive(&self) -> Mail {
        let due = self.0.borrow()[0].0;
        sleep_until(due).await;
        let mut script = self.0.borrow_mut();
        Mail {
            events: script.pop_front().unwrap().1,
            last: script.is_empty(),
            ..Mail::default()
        }
    }
}

/// Each attempt: when it was made, in milliseconds, and with which records.
type Attempts = Vec<(u128, Vec<u64>)>;

struct Peer<F> {
    start: Instant,
    attempts: Rc<RefCell<Attempts>>,
    /// From the attempt's index. `None` hangs.
    answer: F,
}

impl<F: Fn(usize) -> Option<Outcome>> Transport for Peer<F> {
    type Request = Vec<u64>;

    fn batch(&self) -> usize {
        3
    }

    fn encode(&mut self, events: &[Arc<Event>]) -> Encoded<Vec<u64>> {
        Encoded {
            requests: vec![(numbers(events), events.len())],
            dropped: Vec::new(),
        }
    }

    async fn send(&mut self, request: &mut Vec<u64>) -> Outcome {
        let index = self.attempts.borrow().len();
        self.attempts
            .borrow_mut()
            .push((self.start.elapsed().as_millis(), request.clone()));
        let Some(outcome) = (self.answer)(index) else {
            return std::future::pending().await;
        };
        sleep(Duration::from_millis(1)).await;
        outcome
    }
}

struct Ran {
    attempts: Attempts,
    delivered: u64,
    losses: Vec<(Loss, u64)>,
    took: Duration,
}

async fn ran(
    keys: &str,
    may_wait: bool,
    mails: Vec<(u64, Vec<Arc<Event>>)>,
    answer: impl Fn(usize) -> Option<Outcome>,
) -> Ran {
    let text = format!(
        "[sources.a]\ntype = 'proc'\n[sinks.b]\ntype = 'webhook'\nurl = 'http://127.0.0.1:1'\ninputs = ['a']\n{keys}"
    );
    let config = Config::parse(&text, "a.toml".as_ref()).unwrap();
    let (start, attempts) = (Instant::now(), Rc::default());
    let context = Context {
        name: "sinks.b".into(),
        meter: Meter::default(),
        data_dir: None,
        may_wait,
    };
    let inbox = Script(RefCell::new(
        mails
            .into_iter()
            .map(|(at, events)| (start + Duration::from_millis(at), events))
            .collect(),
    ));
    let ending = run(
        Peer {
            start,
            attempts: Rc::clone(&attempts),
            answer,
        },
        &config.sinks[0],
        &context,
        inbox,
        || {},
    )
    .await
    .unwrap();
    let figures = context.meter.read("", Timestamp::UNIX_EPOCH);
    assert_eq!(ending.is_complete(), figures.events_dropped == 0);
    let losses = figures
        .losses
        .iter()
        .map(|&Lost { reason, count }| (reason, count))
        .collect();
    Ran {
        attempts: attempts.take(),
        delivered: figures.events_out,
        losses,
        took: start.elapsed(),
    }
}

fn bulks(range: std::ops::Range<u64>) -> Vec<Arc<Event>> {
    range.map(bulk).collect()
}

#[tokio::test(start_paused = true)]
async fn a_batch_goes_when_it_is_full_has_waited_or_is_vital() {
    let mails = vec![
        (0, bulks(0..4)),
        (1000, bulks(4..5)),
        (1100, vec![vital(5)]),
        (5000, bulks(6..7)),
    ];
    let ran = ran("", false, mails, |_| Some(Outcome::delivered())).await;
    assert_eq!(
        ran.attempts,
        [
            (0, vec![0, 1, 2]),
            (251, vec![3]),
            (1100, vec![5]),
            (1351, vec![4]),
            (5000, vec![6])
        ]
    );
    assert_eq!((ran.delivered, ran.losses), (7, vec![]));
}

#[tokio::test(start_paused = true)]
async fn retry_after_is_honoured_even_while_stopping() {
    let answer = |index| {
        Some(if index == 0 {
            Outcome::retry(Some(Duration::from_secs(5)), "busy")
        } else {
            Outcome::delivered()
        })
    };
    let ran = ran("", false, vec![(0, bulks(0..3)), (100, vec![])], answer).await;
    assert_eq!(
        (ran.attempts, ran.delivered),
        (vec![(0, vec![0, 1, 2]), (5001, vec![0, 1, 2])], 3)
    );
}

#[tokio::test(start_paused = true)]
async fn a_stop_cuts_a_long_backoff_short() {
    let answer = |index| {
        Some(if index == 0 {
            Outcome::retry(None, "down")
        } else {
            Outcome::delivered()
        })
    };
    let ran = ran(
        "retry = { initial = '1m', max = '1m' }",
        false,
        vec![(0, bulks(0..3)), (2000, vec![])],
        answer,
    )
    .await;
    assert_eq!((ran.attempts[1].0, ran.delivered), (2000, 3));
}

#[tokio::test(start_paused = true)]
async fn a_hanging_peer_holds_up_the_stop_only_for_the_drain_and_its_records_are_counted() {
    let ran = ran("", false, vec![(0, bulks(0..10)), (1000, vec![])], |_| None).await;
    assert_eq!(
        (ran.took, ran.losses),
        (Duration::from_secs(9), vec![(Loss::Shutdown, 10)])
    );
}

#[tokio::test(start_paused = true)]
async fn each_record_of_a_partly_refused_request_is_counted_once() {
    let retry = || {
        Some(Retry {
            remaining: Some(1),
            after: None,
            detail: String::new(),
        })
    };
    let answer = |index| match index {
        0 => Some(Outcome {
            retry: retry(),
            ..Outcome::dropped(1, Loss::Oversized, "")
        }),
        _ => Some(Outcome::dropped(usize::MAX, Loss::Rejected, "")),
    };
    let ran = ran("", false, vec![(0, bulks(0..3))], answer).await;
    assert_eq!(
        (ran.delivered, ran.losses),
        (1, vec![(Loss::Rejected, 1), (Loss::Oversized, 1)])
    );
}

#[tokio::test(start_paused = true)]
async fn a_replay_waits_for_a_slow_peer_and_gives_up_on_a_dead_one() {
    let (keys, mails) = ("buffer.max_size = '64KiB'\ndrain = '100ms'", || {
        vec![(0, bulks(0..5000))]
    });
    let slow = ran(keys, true, mails(), |_| Some(Outcome::delivered())).await;
    assert_eq!((slow.delivered, slow.losses), (5000, vec![]));
    let dead = ran(keys, true, mails(), |_| Some(Outcome::retry(None, "down"))).await;
    assert_eq!(
        dead.losses.iter().map(|(_, count)| count).sum::<u64>(),
        5000
    );
    assert!(dead.took < Duration::from_millis(300));
}
