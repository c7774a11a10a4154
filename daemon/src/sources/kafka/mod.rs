//! Source `kafka`: the records that other daemons have sent, as one member of a consumer group.
//!
//! An event keeps its record's id, time, host and labels. Its event time is when it was read.

mod group;
mod message;
mod offsets;

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;
use std::{io, thread};

use gpuwhy_config::kafka::Consumer as Keys;
use gpuwhy_model::{Batch, Body, Event, Mono};
use gpuwhy_sinks::KafkaSettings;
use rdkafka::Message;
use rdkafka::consumer::{BaseConsumer, Consumer};

use self::group::Group;
use crate::pipeline::Outlet;
use crate::stamp::{self, Stamper};

/// A source's keys, with its secrets read.
pub(crate) struct Orders {
    keys: Keys,
    settings: KafkaSettings,
}

impl Orders {
    /// It can block on files. librdkafka checks its certificates only as it makes a client.
    pub(super) fn of(keys: &Keys) -> anyhow::Result<Self> {
        let settings = KafkaSettings::of_consumer(keys)?;
        settings.vet()?;
        Ok(Self {
            settings,
            keys: keys.clone(),
        })
    }
}

/// Reads until the result is dropped. Orders that are sent to it make it join again with those.
pub(super) fn start(
    name: &str,
    mut orders: Orders,
    outlet: Outlet,
    stamper: Stamper,
) -> io::Result<mpsc::Sender<Orders>> {
    let (sender, inbox) = mpsc::channel();
    let mut reader = Reader {
        name: format!("sources.{name}"),
        outlet,
        stamper,
        sent: Mono::default(),
    };
    thread::Builder::new().name("kafka".into()).spawn(move || {
        while let Some(next) = reader.serve(orders, &inbox) {
            orders = next;
        }
    })?;
    Ok(sender)
}

struct Reader {
    name: String,
    outlet: Outlet,
    stamper: Stamper,
    /// The last watermark.
    sent: Mono,
}

impl Reader {
    const TICK: Duration = Duration::from_millis(100);
    const COMMIT_EVERY: Duration = Duration::from_millis(500);
    const BATCH: usize = 500;
    const BATCH_BYTES: usize = 1 << 20;
    /// A broker that does not answer must not hold up the daemon's exit.
    const LEAVING: Duration = Duration::from_secs(3);

    fn join(&self, Orders { keys, settings }: &Orders) -> Result<BaseConsumer<Group>, String> {
        let consumer: BaseConsumer<Group> = settings.create(Group {
            name: self.name.clone(),
            topic: keys.topic.clone(),
            timeout: keys.timeout,
            censor: settings.censor.clone(),
            memos: self.outlet.memos().clone(),
            offsets: Default::default(),
            handovers: Default::default(),
            complained: Default::default(),
        })?;
        consumer
            .subscribe(&[&keys.topic])
            .map_err(|it| it.to_string())?;
        Ok(consumer)
    }

    /// Gives the orders to go on with, if any.
    fn serve(&mut self, orders: Orders, inbox: &Receiver<Orders>) -> Option<Orders> {
        let consumer = match self.join(&orders) {
            Ok(consumer) => consumer,
            Err(error) => {
                tracing::error!("{} cannot start, and will try again: {error}", self.name);
                let pause = Duration::from_secs(10);
                self.send(Vec::new(), pause);
                return match inbox.recv_timeout(pause) {
                    Err(RecvTimeoutError::Timeout) => Some(orders),
                    next => next.ok(),
                };
            }
        };
        let (group, mut next_commit) = (consumer.context().clone(), Mono::default());
        let next = loop {
            // The topic keeps what a full queue would drop.
            let is_crowded = self.outlet.is_crowded();
            match inbox.recv_timeout(Duration::from_millis(if is_crowded { 5 } else { 0 })) {
                Err(RecvTimeoutError::Timeout) => {}
                next => break next.ok(),
            }
            let events = if is_crowded {
                Vec::new()
            } else {
                self.read(&consumer, orders.keys.max_message_size)
            };
            self.send(events, Duration::ZERO);
            group.offsets.lock().depart();
            if stamp::now() >= next_commit {
                next_commit = stamp::now() + Self::COMMIT_EVERY;
                group.commit(&consumer);
                if let Some((_, reason)) = consumer.client().fatal_error() {
                    group.complain(&reason);
                    break Some(orders);
                }
            }
        };
        group.await_processing();
        group.commit(&consumer);
        let partitions = group.offsets.lock().assigned();
        group.release(partitions);
        // At the daemon's end, the transforms keep their jobs, and so close their incidents.
        if next.is_some() {
            let mut events = Vec::new();
            self.add_handovers(&group, &mut events);
            self.send(events, Self::LEAVING);
        }
        let (done, left) = mpsc::channel::<()>();
        let _ = thread::Builder::new()
            .name("kafka-leaving".into())
            .spawn(move || drop((consumer, done)));
        let _ = left.recv_timeout(Self::LEAVING);
        next
    }

    fn now(&self) -> Mono {
        stamp::now().max(Mono(self.sent.0 + 1))
    }

    /// With the promise that nothing more comes for `pause`.
    fn send(&mut self, events: Vec<Arc<Event>>, pause: Duration) {
        self.sent = self.now() + pause;
        self.outlet.send(&Batch {
            watermark: self.sent,
            events,
        });
    }

    fn add_handovers(&mut self, group: &Group, events: &mut Vec<Arc<Event>>) {
        for handover in std::mem::take(&mut *group.handovers.lock()) {
            self.stamper.tick();
            events.push(
                self.stamper
                    .stamp(self.now(), Body::Handover(handover))
                    .into(),
            );
        }
    }

    fn read(&mut self, consumer: &BaseConsumer<Group>, most_bytes: u64) -> Vec<Arc<Event>> {
        let (group, meter) = (consumer.context(), self.outlet.meter().clone());
        let (mut events, mut messages, mut bytes) = (Vec::new(), 0, 0);
        while messages < Self::BATCH && bytes < Self::BATCH_BYTES {
            let polled = consumer.poll(if messages == 0 {
                Self::TICK
            } else {
                Duration::ZERO
            });
            self.add_handovers(group, &mut events);
            let message = match polled {
                Some(Ok(message)) => message,
                Some(Err(error)) => {
                    group.complain(&error.to_string());
                    break;
                }
                None => break,
            };
            let payload = message.payload().unwrap_or_default();
            (messages, bytes) = (messages + 1, bytes + payload.len());
            let event = message::read(payload, most_bytes, self.now())
                .inspect_err(|&loss| meter.lose(loss, 1));
            let event = event.ok().flatten().map(Arc::new);
            group
                .offsets
                .lock()
                .add(message.partition(), message.offset(), event.as_ref());
            events.extend(event);
        }
        meter.take_in(messages);
        events
    }
}
