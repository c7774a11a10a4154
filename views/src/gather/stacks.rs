//! Stacks with weights: bytes, or lost time.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::rc::Rc;
use std::sync::Arc;

use gpuwhy_model::{
    Api, Chain, Frame, Kind, MemoryKind, Process, ProfileSample, ProfileType, Timestamp,
};
use gpuwhy_sinks::{Measure, PprofFile};
use gpuwhy_store::figures::Profile;
use gpuwhy_store::{Error, Filter, Incident, Reader, Subject};

use super::{Key, about};

/// One process's part.
pub(crate) struct Part {
    pub host: Arc<str>,
    pub process: Process,
    pub start: Timestamp,
    pub end: Timestamp,
    pub samples: Vec<ProfileSample>,
}

pub struct Stacks {
    pub(crate) title: String,
    pub(crate) measure: Measure,
    pub(crate) parts: Vec<Part>,
}

impl Stacks {
    pub fn is_empty(&self) -> bool {
        (self.parts.iter().flat_map(|it| &it.samples)).all(|it| it.value == 0)
    }

    /// Each millisecond is counted once: under its cause, and for the main cause along the chain's links.
    pub fn of_lost_time(incidents: &[Incident]) -> Self {
        let parts = incidents.iter().map(|incident| Part {
            host: incident.host.clone(),
            process: incident.chain.process.clone(),
            start: incident.chain.started,
            end: incident.time,
            samples: lost_time(&incident.chain),
        });
        Self {
            title: "Time lost, by cause and along each wait".into(),
            measure: Measure {
                name: "lost_time".into(),
                unit: "milliseconds",
                series: "gpuwhy_incidents".into(),
                labels: Vec::new(),
            },
            parts: parts.collect(),
        }
    }

    pub fn write_pprof(self, out: &mut impl Write) -> io::Result<()> {
        let end = self.parts.iter().map(|it| it.end).max().unwrap_or_default();
        let start = self.parts.iter().map(|it| it.start).min().unwrap_or(end);
        let mut file = PprofFile::new(self.measure, end, end.duration_since(start).unsigned_abs());
        for part in &self.parts {
            file.add(&part.host, &part.process, &part.samples);
        }
        file.write(out)
    }
}

fn lost_time(chain: &Chain) -> Vec<ProfileSample> {
    let (mut samples, mut left) = (Vec::new(), chain.lost_ms);
    let mut add = |outermost_first: Vec<Frame>, ms: u64| {
        let (stack, value) = (outermost_first.into_iter().rev().collect(), ms.min(left));
        left -= value;
        samples.extend((value > 0).then_some(ProfileSample { stack, value }));
    };
    for (place, share) in chain.shares().enumerate() {
        let mut frames = vec![Frame::named(&format!("[{}]", share.cause))];
        let path =
            (chain.tree().enumerate()).take_while(|(step, (depth, _))| place == 0 && step == depth);
        for (_, (_, link)) in path {
            frames.push(Frame::named(&format!("[{}: {}]", link.comm, link.state)));
            frames.extend(link.stack.iter().rev().cloned());
        }
        add(frames, share.explained_ms);
    }
    add(vec![Frame::named("[unexplained]")], u64::MAX);
    samples
}

struct Series {
    subject: Rc<Subject>,
    end: Timestamp,
    profile: Profile,
}

/// Of each process: the live bytes at their peak, or all the bytes that it has allocated.
pub struct Profiles {
    measure: ProfileType,
    series: BTreeMap<(Key, MemoryKind, Api), Series>,
}

impl Profiles {
    pub fn read(reader: &Reader, filter: &Filter, measure: ProfileType) -> Result<Self, Error> {
        let mut series = BTreeMap::<_, Series>::new();
        reader.each_with::<Profile>(
            Kind::Profile,
            filter,
            Some(("type", &measure.to_string())),
            |entry| {
                let Some((key, _)) = about(&entry) else {
                    return;
                };
                let key = (key, entry.body.memory, entry.body.api);
                let (subject, end, profile) = (entry.subject, entry.time, entry.body);
                match series.get_mut(&key) {
                    Some(known) => {
                        if known.profile.add(profile) {
                            (known.subject, known.end) = (subject, end);
                        }
                    }
                    None => drop(series.insert(
                        key,
                        Series {
                            subject,
                            end,
                            profile,
                        },
                    )),
                }
            },
        )?;
        Ok(Self { measure, series })
    }

    /// Of the processes that `is_wanted` chooses. A runtime call is also a driver call, so only one API's are
    /// given: without `api`, the driver's if there are any.
    pub fn stacks(
        &self,
        reader: &Reader,
        (memory, api): (MemoryKind, Option<Api>),
        is_wanted: impl Fn(&Key) -> bool,
    ) -> Result<Stacks, Error> {
        let chosen = (self.series.iter()).filter(|((key, kind, _), it)| {
            *kind == memory && is_wanted(key) && it.profile.total() > 0
        });
        let lowest = chosen.clone().map(|((.., api), _)| *api).min();
        let api = api.or(lowest).unwrap_or(Api::Driver);
        let mut parts = Vec::new();
        for (_, series) in chosen.filter(|((.., of), _)| *of == api) {
            let samples = series.profile.samples.iter().map(|sample| {
                let (stack, value) = (reader.stack(sample.stack_id)?, sample.value);
                Ok(ProfileSample { stack, value })
            });
            let samples = samples.collect::<Result<_, Error>>()?;
            let span = std::time::Duration::from_nanos(series.profile.interval_ns);
            parts.extend(series.subject.process.clone().map(|process| Part {
                host: series.subject.host.clone(),
                process,
                start: series.end.checked_sub(span).unwrap_or(series.end),
                end: series.end,
                samples,
            }));
        }
        let what = match memory {
            MemoryKind::Device => "Device memory",
            MemoryKind::Host => "Pinned memory",
        };
        let when = match self.measure {
            ProfileType::LiveBytes => "held at each process's peak",
            ProfileType::AllocBytes => "allocated",
        };
        Ok(Stacks {
            title: format!("{what} {when}, {api} API"),
            measure: Measure::of(self.measure, api, memory),
            parts,
        })
    }
}
