//! The one encoding of `profile` records, for `otlp` and `pprof`.
//!
//! It is OTLP's. pprof has the same tables, with an id where OTLP has an index.

use std::collections::HashMap;
use std::hash::Hash;
use std::time::Duration;

use gpuwhy_model::{
    Api, Event, Frame, MemoryKind, Process, Profile, ProfileSample, ProfileType, Timestamp,
};
use opentelemetry_proto::tonic::common::v1::{AnyValue, any_value};
use opentelemetry_proto::tonic::profiles::v1development as otlp;

use crate::metrics::table::{CUDA_API, MEMORY_KIND};
use crate::metrics::{Attribute, process_attributes};

type Label = (&'static str, String);

/// What the values of a profile are.
pub struct Measure {
    pub name: String,
    pub unit: &'static str,
    /// Pyroscope names a profile after this, and pprof merges only files that agree in it. So neither adds
    /// the driver's bytes to the runtime's, or the host's to the device's.
    pub series: String,
    /// Of every sample.
    pub labels: Vec<Label>,
}

impl Measure {
    pub fn of(measure: ProfileType, api: Api, memory: MemoryKind) -> Self {
        Self {
            name: measure.to_string(),
            unit: "bytes",
            series: format!("gpu_memory_{api}_{memory}"),
            labels: vec![
                (CUDA_API, api.to_string()),
                (MEMORY_KIND, memory.to_string()),
            ],
        }
    }
}

/// Distinct values. Index 0 is the zero value, as both formats require.
struct Table<T>(HashMap<T, i32>);

impl<T: Default + Eq + Hash> Default for Table<T> {
    fn default() -> Self {
        Self([(T::default(), 0)].into())
    }
}

impl<T: Eq + Hash> Table<T> {
    fn index(&mut self, value: T) -> i32 {
        let next = i32::try_from(self.0.len()).unwrap_or(i32::MAX);
        *self.0.entry(value).or_insert(next)
    }

    fn rows<R>(self, row: impl Fn(T) -> R) -> Vec<R> {
        let mut values = Vec::from_iter(self.0);
        values.sort_unstable_by_key(|&(_, index)| index);
        values.into_iter().map(|(value, _)| row(value)).collect()
    }
}

/// What the profiles of one message share.
#[derive(Default)]
pub(crate) struct Dictionary {
    strings: Table<String>,
    /// The module's name.
    mappings: Table<i32>,
    /// The name and the file.
    functions: Table<(i32, i32)>,
    /// The mapping, the function and the line.
    locations: Table<(i32, i32, u32)>,
    stacks: Table<Vec<i32>>,
    /// The key and the value.
    labels: Table<(i32, String)>,
    /// The locations of the frames seen so far, since stacks have most of theirs in common.
    frames: HashMap<Frame, i32>,
}

impl Dictionary {
    pub(crate) fn add(&mut self, event: &Event, profile: &Profile) -> otlp::Profile {
        let measure = Measure::of(profile.measure, profile.api, profile.memory);
        otlp::Profile {
            samples: self.samples(&profile.process, &measure.labels, &profile.samples),
            profile_id: event.id.0.to_be_bytes().into(),
            ..self.head(&measure, event.time, profile.interval)
        }
    }

    /// A profile without samples.
    pub(crate) fn head(
        &mut self,
        measure: &Measure,
        end: Timestamp,
        span: Duration,
    ) -> otlp::Profile {
        let start = end.checked_sub(span).unwrap_or(end).as_nanosecond();
        let mut value_type = |name| otlp::ValueType {
            type_strindex: self.string(name),
            unit_strindex: self.string(measure.unit),
        };
        otlp::Profile {
            sample_type: Some(value_type(&measure.name)),
            period_type: Some(value_type(&measure.series)),
            // Pyroscope ignores the period type if this is zero.
            period: 1,
            time_unix_nano: start.try_into().unwrap_or_default(),
            duration_nano: span.as_nanos().try_into().unwrap_or_default(),
            ..otlp::Profile::default()
        }
    }

    pub(crate) fn samples(
        &mut self,
        process: &Process,
        labels: &[Label],
        samples: &[ProfileSample],
    ) -> Vec<otlp::Sample> {
        let labels = self.labels(process, labels);
        let samples = samples.iter().map(|sample| otlp::Sample {
            stack_index: self.stack(&sample.stack),
            attribute_indices: labels.clone(),
            values: vec![sample.value.try_into().unwrap_or(i64::MAX)],
            ..otlp::Sample::default()
        });
        samples.collect()
    }

    pub(crate) fn finish(self) -> otlp::ProfilesDictionary {
        let mapping = |filename_strindex| otlp::Mapping {
            filename_strindex,
            ..otlp::Mapping::default()
        };
        let function = |(name_strindex, filename_strindex)| otlp::Function {
            name_strindex,
            filename_strindex,
            ..otlp::Function::default()
        };
        let location = |(mapping_index, function_index, line): (i32, i32, u32)| otlp::Location {
            mapping_index,
            lines: Vec::from_iter((function_index != 0).then_some(otlp::Line {
                function_index,
                line: line.into(),
                column: 0,
            })),
            ..otlp::Location::default()
        };
        let label = |(key_strindex, text)| otlp::KeyValueAndUnit {
            key_strindex,
            value: (key_strindex != 0).then_some(AnyValue {
                value: Some(any_value::Value::StringValue(text)),
            }),
            unit_strindex: 0,
        };
        let stack = |location_indices| otlp::Stack { location_indices };
        otlp::ProfilesDictionary {
            mapping_table: self.mappings.rows(mapping),
            location_table: self.locations.rows(location),
            function_table: self.functions.rows(function),
            link_table: vec![otlp::Link::default()],
            string_table: self.strings.rows(|text| text),
            attribute_table: self.labels.rows(label),
            stack_table: self.stacks.rows(stack),
        }
    }

    fn string(&mut self, text: &str) -> i32 {
        self.strings.index(text.to_owned())
    }

    /// All are text, since Pyroscope makes labels of nothing else.
    fn labels(&mut self, process: &Process, own: &[Label]) -> Vec<i32> {
        let process = process_attributes(process).into_iter();
        let process = process.map(|(key, value)| match value {
            Attribute::Int(number) => (key, number.to_string()),
            Attribute::Text(text) => (key, text.into()),
        });
        let labels = process.chain(own.iter().cloned()).map(|(key, value)| {
            let key = self.string(key);
            self.labels.index((key, value))
        });
        labels.collect()
    }

    fn stack(&mut self, frames: &[Frame]) -> i32 {
        // Viewers leave out a sample that has no frames.
        let locations = match frames {
            [] => vec![self.location(&Frame::named(Frame::NOT_SAMPLED))],
            _ => frames.iter().map(|frame| self.location(frame)).collect(),
        };
        self.stacks.index(locations)
    }

    fn location(&mut self, frame: &Frame) -> i32 {
        if let Some(&index) = self.frames.get(frame) {
            return index;
        }
        let module = frame.module.as_deref().unwrap_or_default();
        // Viewers merge functions by name, and an address says nothing without its module.
        let function = if frame.function.starts_with("0x") && !module.is_empty() {
            self.string(&format!("{module}+{}", frame.function))
        } else {
            self.string(&frame.function)
        };
        let file = self.string(frame.file.as_deref().unwrap_or_default());
        let module = self.string(module);
        let index = self.locations.index((
            self.mappings.index(module),
            self.functions.index((function, file)),
            frame.line.unwrap_or(0),
        ));
        self.frames.insert(frame.clone(), index);
        index
    }
}
