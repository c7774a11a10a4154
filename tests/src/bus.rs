//! A Kafka topic in librdkafka's mock cluster, the analysers that read it, and generated `job_health` records.

use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, DefaultProducerContext, Producer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use crate::{PATIENCE, Site};

pub struct Bus {
    producer: BaseProducer,
    pub mock: MockCluster<'static, DefaultProducerContext>,
    partitions: i32,
}

impl Bus {
    const TOPIC: &str = "gpuwhy";

    pub fn new(partitions: i32) -> Self {
        let mock = MockCluster::new(1).unwrap();
        mock.create_topic(Self::TOPIC, partitions, 1).unwrap();
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", mock.bootstrap_servers());
        config
            .set("partitioner", "murmur2_random")
            .set("compression.codec", "lz4");
        Self {
            producer: config.create().unwrap(),
            mock,
            partitions,
        }
    }

    /// For a source or a sink.
    pub fn keys(&self) -> String {
        let (brokers, topic) = (self.mock.bootstrap_servers(), Self::TOPIC);
        format!("type = 'kafka'\nbrokers = ['{brokers}']\ntopic = '{topic}'\n")
    }

    /// Its file has what `inputs` send, of `fleet`, `ranks` and `self`.
    pub fn analyser(&self, source_keys: &str, inputs: &str) -> Site {
        let tables = format!(
            "[sources.fleet]\n{}{source_keys}\n[sources.self]\ntype = 'internal'\n\
             [transforms.ranks]\ntype = 'straggler'\ninputs = ['fleet']\n",
            self.keys()
        );
        Site::new(&tables, inputs)
    }

    pub fn send(&self, key: &str, value: &[u8]) {
        let record = BaseRecord::to(Self::TOPIC).key(key).payload(value);
        self.producer.send(record).map_err(|it| it.0).unwrap();
        self.producer.poll(Duration::ZERO);
    }

    pub fn flush(&self) {
        self.producer.flush(PATIENCE).unwrap();
    }

    /// The sum of the default group's offsets.
    pub fn committed(&self) -> i64 {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", self.mock.bootstrap_servers());
        let consumer: BaseConsumer = config.set("group.id", "gpuwhy").create().unwrap();
        let mut all = TopicPartitionList::new();
        all.add_partition_range(Self::TOPIC, 0, self.partitions - 1);
        let offsets = consumer.committed_offsets(all, PATIENCE).unwrap();
        let number = |offset| {
            if let Offset::Offset(number) = offset {
                number
            } else {
                0
            }
        };
        offsets
            .elements()
            .iter()
            .map(|it| number(it.offset()))
            .sum()
    }
}

/// What a rank in lockstep would send. There are eight on a host.
pub struct Health<'a> {
    pub job: &'a str,
    pub rank: u32,
    pub ranks: u32,
    pub second: u64,
    /// Whether the job waits for a rank that a hog holds up, and whether it is this one.
    pub is_held_up: bool,
    pub is_late: bool,
}

impl Health<'_> {
    pub fn json(&self) -> String {
        let Self {
            job,
            rank,
            ranks,
            second,
            ..
        } = *self;
        let (id, host, pid) = (fastrand::u128(..), rank / 8, 1000 + rank % 8);
        let time = jiff::Timestamp::from_second(1_767_268_800 + second as i64).unwrap();
        let (rate, running) = if self.is_held_up {
            (4.0, 100)
        } else {
            (10.0, 250)
        };
        let (running, held) = (running + fastrand::u64(..30), u64::from(self.is_late) * 800);
        let [running_ns, held_ns, waiting_ns] = [running, held, 1000 - running - held]
            .map(|ms| ms * 1_000_000 + fastrand::u64(..999_999));
        let hog = match self.is_late {
            true => {
                r#"{"cause":"cpu_contention","explained_ms":800,"culprit":{"pid":977,"comm":"backup"}},"#
            }
            false => "",
        };
        format!(
            r#"{{"schema":1,"id":"{id:032x}","time":"{time}","host":"gpu-{job}-{host}","kind":"job_health","process":{{"pid":{pid},"comm":"python3","start_ticks":91422,"job":"slurm:{job}","step":"0","rank":{rank},"world_size":{ranks},"user":"alice","unit":"slurmstepd.scope","gpus":["GPU-5f0c1b7e-2a64-4c1d-9e55-{rank:012x}"]}},"interval_ns":1000000000,"mono_ns":{mono_ns},"status":"running","step_rate":{rate},"launch_rate":{launches},"tid":{pid},"states_ns":{{"running":{running_ns},"cuda_wait":{waiting_ns},"runnable":{held_ns}}},"waiting_ns":{waiting_ns},"cause":"device","causes":[{hog}{{"cause":"host_code","explained_ms":{running},"culprit":{{"pid":{pid},"tid":{pid},"comm":"python3"}}}}],"collectives":{{"all_reduce":40}},"communicator":{{"id":"0x5d1c0b7a9e3f2a41","rank":{rank},"size":{ranks},"sequence":{second},"digest":2817465321}}}}"#,
            launches = rate * 900.0,
            mono_ns = second * 1_000_000_000
        )
    }
}
