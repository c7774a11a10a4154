//! A batch of messages, and which of them are still to be settled.
//!
//! They go to the producer in rounds. A round ends when each of its messages has a report, however
//! many calls of `send` that takes. Only a message that was reported as failed is produced again.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;

use gpuwhy_model::{Event, JobHealth, Loss};
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::producer::BaseRecord;

use super::producer::{Report, Ticket};
use crate::delivery::Dropped;
use crate::json;

#[derive(Default)]
pub(crate) struct Request {
    /// Every key and value.
    bytes: Vec<u8>,
    waiting: VecDeque<Message>,
    /// The round, in the order of its tickets.
    round: Vec<(Message, Fate)>,
    first_ticket: Ticket,
    unreported: usize,
    /// The most messages in a round. A broker refuses a whole message set for its size, so this
    /// shrinks until the set fits or is down to the message at fault.
    window: Option<usize>,
    /// Dropped, and not yet told to the delivery layer.
    dropped: Vec<(Loss, Code, usize)>,
}

struct Message {
    key: Range<usize>,
    value: Range<usize>,
    millisecond: i64,
}

#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Unknown,
    Settled,
    Failed(Code),
}

/// What a broker's refusal means for a message.
#[derive(PartialEq)]
enum Refusal {
    /// It, or the set that it was in, is too large.
    Size,
    /// It will never be taken.
    Content,
    /// Another message in its set was at fault.
    Company,
    /// Time or an operator may mend it: a missing topic, missing rights, an unknown error.
    Circumstance,
}

impl From<Code> for Refusal {
    fn from(code: Code) -> Self {
        match code {
            Code::MessageSizeTooLarge | Code::MessageBatchTooLarge | Code::InvalidMessageSize => {
                Self::Size
            }
            Code::InvalidRecord | Code::InvalidTimestamp | Code::PolicyViolation => Self::Content,
            Code::InvalidDifferentRecord => Self::Company,
            _ => Self::Circumstance,
        }
    }
}

impl Request {
    pub(super) fn push(&mut self, event: &Event) -> io::Result<()> {
        let job = (event.process()).map_or(&event.host, |it| JobHealth::job(it, &event.host));
        let start = self.bytes.len();
        self.bytes.extend_from_slice(job.as_bytes());
        let key = start..self.bytes.len();
        json::line(event, &mut self.bytes)?;
        self.waiting.push_back(Message {
            value: key.end..self.bytes.len() - b"\n".len(),
            key,
            // Kafka has no time before 1970. For zero, librdkafka puts in the present.
            millisecond: event.time.as_millisecond().max(0),
        });
        Ok(())
    }

    /// How many messages are neither delivered nor dropped.
    pub(super) fn remaining(&self) -> usize {
        let unsettled = self.round.iter().filter(|(_, fate)| *fate != Fate::Settled);
        self.waiting.len() + unsettled.count()
    }

    /// How many messages the producer still holds.
    pub(super) fn unreported(&self) -> usize {
        self.unreported
    }

    /// Takes its tickets from `next_ticket`. Fails if the producer takes nothing just now.
    pub(super) fn start_round(
        &mut self,
        topic: &str,
        next_ticket: &mut Ticket,
        mut produce: impl FnMut(BaseRecord<'_, [u8], [u8], Ticket>) -> Result<(), Code>,
    ) -> Result<(), Code> {
        self.first_ticket = *next_ticket;
        while self.window.is_none_or(|most| self.round.len() < most)
            && let Some(message) = self.waiting.pop_front()
        {
            let record = BaseRecord::with_opaque_to(topic, *next_ticket)
                .key(&self.bytes[message.key.clone()])
                .payload(&self.bytes[message.value.clone()])
                .timestamp(message.millisecond);
            match produce(record) {
                Ok(()) => {
                    self.round.push((message, Fate::Unknown));
                    self.unreported += 1;
                    *next_ticket += 1;
                }
                Err(code @ Code::MessageSizeTooLarge) => self.drop_one(Loss::Oversized, code),
                Err(code) => {
                    self.waiting.push_front(message);
                    if self.round.is_empty() {
                        return Err(code);
                    }
                    break;
                }
            }
        }
        Ok(())
    }

    /// Reports on tickets of other rounds are ignored.
    pub(super) fn note(&mut self, reports: Vec<Report>) {
        for (ticket, result) in reports {
            let index = ticket.wrapping_sub(self.first_ticket);
            let Some((_, Fate::Unknown)) = self.round.get(index) else {
                continue;
            };
            self.unreported -= 1;
            self.round[index].1 = match result.map_err(|code| (code, Refusal::from(code))) {
                Ok(()) => Fate::Settled,
                Err((code, Refusal::Content)) => {
                    self.drop_one(Loss::Rejected, code);
                    Fate::Settled
                }
                Err((code, Refusal::Size)) if self.round.len() == 1 => {
                    self.drop_one(Loss::Oversized, code);
                    Fate::Settled
                }
                Err((code, _)) => Fate::Failed(code),
            };
        }
    }

    /// Puts what is unsettled back in line. Fails if there is no use in sending it again at once.
    pub(super) fn end_round(&mut self) -> Result<(), Code> {
        let mut result = Ok(());
        let mut too_large = 0_usize;
        for (message, fate) in self.round.drain(..).rev() {
            match fate {
                Fate::Settled => continue,
                Fate::Unknown => {}
                Fate::Failed(code) => match Refusal::from(code) {
                    Refusal::Size => too_large += 1,
                    Refusal::Circumstance => result = Err(code),
                    Refusal::Content | Refusal::Company => {}
                },
            }
            self.waiting.push_front(message);
        }
        self.unreported = 0;
        self.window = match too_large {
            0 => self.window.map(|most| most.saturating_mul(2)),
            _ => Some(too_large.div_ceil(2)),
        };
        result
    }

    fn drop_one(&mut self, reason: Loss, code: Code) {
        match self.dropped.iter_mut().find(|it| it.1 == code) {
            Some((_, _, records)) => *records += 1,
            None => self.dropped.push((reason, code, 1)),
        }
    }

    pub(super) fn take_dropped(&mut self) -> Vec<Dropped> {
        let dropped = self.dropped.drain(..);
        dropped
            .map(|(reason, code, records)| Dropped {
                records,
                reason,
                detail: code.to_string(),
            })
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::samples;

    fn request(comms: impl IntoIterator<Item = String>) -> Request {
        let mut request = Request::default();
        for comm in comms {
            request.push(&samples::exec(&comm)).unwrap();
        }
        request
    }

    /// Gives the ticket and `comm` of each message.
    fn start(request: &mut Request, ticket: &mut Ticket) -> Vec<(Ticket, String)> {
        let mut round = Vec::new();
        let produce = |record: BaseRecord<'_, [u8], [u8], Ticket>| {
            let value: serde_json::Value = serde_json::from_slice(record.payload.unwrap()).unwrap();
            let comm = value["process"]["comm"].as_str().unwrap();
            round.push((record.delivery_opaque, comm.to_owned()));
            Ok(())
        };
        request.start_round("t", ticket, produce).unwrap();
        round
    }

    #[test]
    fn only_what_failed_for_now_is_produced_again() {
        let mut request = request(["a", "b", "c", "d"].map(String::from));
        let mut ticket = 7;
        start(&mut request, &mut ticket);
        request.note(vec![(6, Ok(())), (8, Ok(())), (8, Ok(())), (11, Ok(()))]);
        assert_eq!((request.remaining(), request.unreported()), (3, 3));
        request.note(vec![
            (10, Err(Code::InvalidDifferentRecord)),
            (9, Err(Code::InvalidRecord)),
            (7, Err(Code::TopicAuthorizationFailed)),
        ]);
        assert_eq!(request.end_round(), Err(Code::TopicAuthorizationFailed));
        assert_eq!(request.take_dropped()[0].reason, Loss::Rejected);
        assert_eq!(
            start(&mut request, &mut ticket),
            [(11, "a".into()), (12, "d".into())]
        );
    }

    #[test]
    fn the_message_that_makes_a_set_too_large_is_found_in_few_rounds() {
        for culprit in [0, 1, 499, 998, 999] {
            let mut request = request((0..1000).map(|number| number.to_string()));
            let (mut ticket, mut rounds, mut delivered) = (0, 0, Vec::new());
            while request.remaining() > 0 {
                let (tickets, comms): (Vec<_>, Vec<_>) =
                    start(&mut request, &mut ticket).into_iter().unzip();
                let mut result = Err(Code::MessageSizeTooLarge);
                if !comms.contains(&culprit.to_string()) {
                    delivered.extend(comms.iter().map(|it| it.parse::<u32>().unwrap()));
                    result = Ok(());
                }
                request.note(tickets.into_iter().map(|it| (it, result)).collect());
                request.end_round().unwrap();
                rounds += 1;
            }
            assert!(
                delivered
                    .into_iter()
                    .eq((0..1000).filter(|&it| it != culprit))
            );
            assert_eq!(request.take_dropped()[0].records, 1);
            assert!(rounds < 50, "{rounds}");
        }
    }
}
