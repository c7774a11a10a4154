mod hang;
mod late;
mod records;

use gpuwhy_model::{Cause, Chain, Id, IncidentState, Symptom};
use serde_json::{Value, json};

use super::*;

/// One job, whose records are written as a node would send them.
struct Fleet {
    straggler: Straggler,
    output: Vec<Arc<Event>>,
    ranks: u32,
    second: u64,
    serial: u128,
}

/// Its share of a second in `cause`, and the rest waiting.
fn busy(share: f64, cause: &str) -> Value {
    let ms = (share * 1e3) as u64;
    json!({"waiting_ns": (1000 - ms) * 1_000_000, "causes": [{"cause": cause, "explained_ms": ms}]})
}

fn well() -> Option<Value> {
    Some(busy(0.2, "host_code"))
}

fn late_if(is_late: bool) -> Option<Value> {
    if is_late {
        Some(busy(0.9, "disk_io"))
    } else {
        well()
    }
}

fn with(record: Option<Value>, more: Value) -> Option<Value> {
    let mut record = record?;
    record.as_object_mut()?.extend(more.as_object()?.clone());
    Some(record)
}

fn hung(more: Value) -> Option<Value> {
    let stopped = json!({"symptom": "hang", "silent_ns": 60_000_000_000_u64, "step_rate": 0, "cause": "device"});
    with(with(Some(busy(0.0, "host_code")), stopped), more)
}

impl Fleet {
    fn new(ranks: u32) -> Self {
        Self {
            straggler: Straggler::new(Settings::default()),
            output: Vec::new(),
            ranks,
            second: 0,
            serial: 0,
        }
    }

    fn process(&self, rank: u32) -> Value {
        json!({"pid": 100 + rank, "comm": "python3", "start_ticks": 1, "job": "slurm:1", "rank": rank, "world_size": self.ranks})
    }

    /// Each host's clock is seven seconds ahead of the one before.
    fn send(&mut self, rank: u32, body: Value) {
        self.serial += 1;
        let event = Event {
            id: Id(self.serial),
            at: Mono(self.second * 1_000_000_000 + u64::from(rank)),
            time: Timestamp::from_second((self.second + 7 * u64::from(rank)) as i64).unwrap(),
            host: format!("gpu-{rank}").into(),
            labels: Default::default(),
            body: serde_json::from_value(body).unwrap(),
        };
        self.straggler.process(&event.into(), &mut self.output);
    }

    fn send_health(&mut self, rank: u32, second: u64, fields: Option<Value>) {
        let usual = json!({
            "kind": "job_health", "process": self.process(rank), "interval_ns": 1_000_000_000, "mono_ns": second,
            "status": "running", "step_rate": 10, "launch_rate": 100 * rank + 1,
        });
        if let Some(body) = fields.and_then(|it| with(Some(usual), it)) {
            self.send(rank, body);
        }
    }

    /// `record` gets a rank and the second.
    fn run(
        &mut self,
        seconds: u64,
        mut record: impl FnMut(u32, u64) -> Option<Value>,
    ) -> &mut Self {
        for _ in 0..seconds {
            self.second += 1;
            for rank in 0..self.ranks {
                self.send_health(rank, self.second, record(rank, self.second));
            }
        }
        self
    }

    fn calm(ranks: u32) -> Self {
        let mut fleet = Self::new(ranks);
        fleet.run(5, |_, _| well());
        fleet
    }

    fn chains(&self) -> Vec<&Chain> {
        let chains = self.output.iter().map(|event| match &event.body {
            Body::Chain(chain) => &**chain,
            other => panic!("{other:?}"),
        });
        chains.collect()
    }

    /// Each chain's rank, and whether it is open.
    fn named(&self) -> Vec<(u32, bool)> {
        let named = |it: &&Chain| {
            (
                it.process.identity.rank.unwrap(),
                it.state == IncidentState::Open,
            )
        };
        self.chains().iter().map(named).collect()
    }

    fn hang(&self) -> &Chain {
        let chain = self.chains().pop().unwrap();
        assert_eq!(chain.symptom, Symptom::Hang);
        chain
    }
}
