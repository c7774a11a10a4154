//! pprof's `profile.proto`, as far as it is used, in gzip.

use std::io::{self, Write};
use std::time::Duration;

use flate2::Compression;
use flate2::write::GzEncoder;
use gpuwhy_model::{Process, ProfileSample, Timestamp};
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::profiles::v1development as otlp;
use prost::Message;

use crate::profile::{Dictionary, Measure};

// Ids and indices have 64 bits in the schema. Protobuf writes those that are not negative alike.

#[derive(Message)]
struct Profile {
    #[prost(message, optional, tag = "1")]
    sample_type: Option<otlp::ValueType>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<Sample>,
    #[prost(message, repeated, tag = "3")]
    mappings: Vec<Mapping>,
    #[prost(message, repeated, tag = "4")]
    locations: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    functions: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    strings: Vec<String>,
    #[prost(uint64, tag = "9")]
    time_nanos: u64,
    #[prost(uint64, tag = "10")]
    duration_nanos: u64,
    #[prost(message, optional, tag = "11")]
    period_type: Option<otlp::ValueType>,
    #[prost(int64, tag = "12")]
    period: i64,
}

#[derive(Message)]
struct Sample {
    #[prost(int32, repeated, tag = "1")]
    locations: Vec<i32>,
    #[prost(int64, repeated, tag = "2")]
    values: Vec<i64>,
    #[prost(message, repeated, tag = "3")]
    labels: Vec<Label>,
}

#[derive(Clone, Message)]
struct Label {
    #[prost(int32, tag = "1")]
    key: i32,
    #[prost(uint64, tag = "2")]
    text: u64,
}

#[derive(Message)]
struct Mapping {
    #[prost(int32, tag = "1")]
    id: i32,
    #[prost(int32, tag = "5")]
    file: i32,
    /// Keeps pprof from looking for the file, to name the frames again.
    #[prost(bool, tag = "7")]
    has_functions: bool,
}

#[derive(Message)]
struct Location {
    #[prost(int32, tag = "1")]
    id: i32,
    #[prost(int32, tag = "2")]
    mapping: i32,
    #[prost(message, repeated, tag = "4")]
    lines: Vec<otlp::Line>,
}

#[derive(Message)]
struct Function {
    #[prost(int32, tag = "1")]
    id: i32,
    #[prost(int32, tag = "2")]
    name: i32,
    #[prost(int32, tag = "4")]
    file: i32,
}

/// One profile, of any number of processes.
pub struct PprofFile {
    dictionary: Dictionary,
    measure: Measure,
    profile: otlp::Profile,
}

impl PprofFile {
    pub fn new(measure: Measure, end: Timestamp, span: Duration) -> Self {
        let mut dictionary = Dictionary::default();
        Self {
            profile: dictionary.head(&measure, end, span),
            dictionary,
            measure,
        }
    }

    pub fn add(&mut self, host: &str, process: &Process, samples: &[ProfileSample]) {
        let labels = [&self.measure.labels[..], &[("host.name", host.into())]].concat();
        let samples = self.dictionary.samples(process, &labels, samples);
        self.profile.samples.extend(samples);
    }

    pub fn write(self, out: &mut impl Write) -> io::Result<()> {
        let message = convert(self.profile, self.dictionary.finish());
        let mut gzip = GzEncoder::new(out, Compression::fast());
        gzip.write_all(&message.encode_to_vec())?;
        gzip.finish().map(drop)
    }
}

fn convert(profile: otlp::Profile, tables: otlp::ProfilesDictionary) -> Profile {
    let mut strings = tables.string_table;
    let labels = (tables.attribute_table.into_iter()).map(|it| {
        let Value::StringValue(text) = it.value?.value? else {
            return None;
        };
        strings.push(text);
        Some(Label {
            key: it.key_strindex,
            text: strings.len() as u64 - 1,
        })
    });
    let labels = Vec::from_iter(labels);
    let samples = profile.samples.into_iter().map(|sample| Sample {
        locations: (tables.stack_table[sample.stack_index as usize].location_indices).clone(),
        values: sample.values,
        labels: (sample.attribute_indices.iter())
            .filter_map(|&it| labels[it as usize].clone())
            .collect(),
    });
    Profile {
        sample_type: profile.sample_type,
        samples: samples.collect(),
        mappings: with_ids(tables.mapping_table, |id, mapping| Mapping {
            id,
            file: mapping.filename_strindex,
            has_functions: true,
        }),
        locations: with_ids(tables.location_table, |id, location| Location {
            id,
            mapping: location.mapping_index,
            lines: location.lines,
        }),
        functions: with_ids(tables.function_table, |id, function| Function {
            id,
            name: function.name_strindex,
            file: function.filename_strindex,
        }),
        strings,
        time_nanos: profile.time_unix_nano,
        duration_nanos: profile.duration_nano,
        period_type: profile.period_type,
        period: profile.period,
    }
}

/// pprof has no row for the id 0.
fn with_ids<T, R>(table: Vec<T>, row: impl Fn(i32, T) -> R) -> Vec<R> {
    let rows = (0..).zip(table).skip(1);
    rows.map(|(id, value)| row(id, value)).collect()
}
