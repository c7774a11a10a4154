//! A timeline in the JSON trace format, which Perfetto opens.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::{self, Write};
use std::sync::Arc;

use gpuwhy_model::text::printable;
use gpuwhy_model::{Annotations, Gpu, Kind, Process, ProcessKey, ThreadTime, Timestamp};
use gpuwhy_sinks::Layout;
use gpuwhy_store::figures::{Call, Calls, Health, Held};
use gpuwhy_store::{Entry, Filter, Reader};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

/// Above any that Linux gives out.
const FIRST_MADE_UP_PID: u32 = 1 << 23;
/// Intervals that follow each other are never quite flush.
const SLACK_US: i64 = 50_000;

#[derive(Deserialize)]
struct Thread {
    interval_ns: u64,
    #[serde(flatten)]
    time: ThreadTime,
}

#[derive(Deserialize)]
struct Note {
    annotations: Annotations,
}

/// From when to when, in microseconds.
type Span = (i64, i64);

fn before(end: Timestamp, ns: u64) -> Span {
    let end = end.as_microsecond();
    (end.saturating_sub((ns / 1000) as i64).max(0), end)
}

struct Trace<'a, W> {
    reader: &'a Reader,
    filter: &'a Filter,
    out: W,
    events: u64,
    pids: HashMap<(Arc<str>, Option<ProcessKey>), u32>,
    taken: HashSet<u32>,
    /// When each rate was last known, by pid, track and series.
    rates: BTreeMap<(u32, &'static str, String), i64>,
}

/// Gives the number of events.
pub fn write(reader: &Reader, filter: &Filter, out: impl Write) -> anyhow::Result<u64> {
    let mut trace = Trace {
        reader,
        filter,
        out,
        events: 0,
        pids: HashMap::new(),
        taken: HashSet::new(),
        rates: BTreeMap::new(),
    };
    writeln!(trace.out, r#"{{"displayTimeUnit":"ms","traceEvents":["#)?;
    trace.incidents()?;
    trace.each(Kind::JobHealth, Trace::health)?;
    trace.each(Kind::ThreadTime, Trace::thread)?;
    trace.each(Kind::CudaCall, Trace::call)?;
    trace.each(Kind::CudaCalls, Trace::calls)?;
    trace.each(Kind::GpuMemory, Trace::memory)?;
    trace.each(Kind::Gpu, Trace::gpu)?;
    trace.each(Kind::Annotation, Trace::note)?;
    for ((pid, track, series), end) in std::mem::take(&mut trace.rates) {
        trace.level(pid, track, &series, end, 0.0)?;
    }
    writeln!(trace.out, "]}}")?;
    Ok(trace.events)
}

impl<W: Write> Trace<'_, W> {
    fn emit(&mut self, event: Value) -> io::Result<()> {
        if self.events > 0 {
            self.out.write_all(b",")?;
        }
        self.events += 1;
        gpuwhy_sinks::write_json(&event, &mut self.out)
    }

    /// Its own, unless another host or an earlier process has had that. A host has a made-up one.
    fn pid(&mut self, host: &Arc<str>, process: Option<&Process>) -> io::Result<u32> {
        let key = (host.clone(), process.map(Process::key));
        if let Some(&known) = self.pids.get(&key) {
            return Ok(known);
        }
        let own = process.map(|it| it.pid.0);
        let pid = own.filter(|&it| it < FIRST_MADE_UP_PID && self.taken.insert(it));
        let pid = pid.unwrap_or(FIRST_MADE_UP_PID + self.pids.len() as u32);
        self.pids.insert(key, pid);
        let host = printable(host);
        let name = process.map_or(format!("GPUs of {host}"), |it| {
            let job = it.identity.brief().map(|it| format!(", {it}"));
            format!(
                "{} (pid {} on {host}{})",
                it.comm,
                it.pid,
                job.unwrap_or_default()
            )
        });
        self.emit(json!({"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}}))?;
        Ok(pid)
    }

    fn each<T: DeserializeOwned>(
        &mut self,
        kind: Kind,
        add: fn(&mut Self, u32, Entry<T>) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let (reader, mut outcome) = (self.reader, Ok(()));
        reader.each(kind, self.filter, |entry: Entry<T>| {
            if outcome.is_ok() {
                let pid = self.pid(&entry.subject.host, entry.subject.process.as_ref());
                outcome = pid
                    .map_err(Into::into)
                    .and_then(|pid| add(self, pid, entry));
            }
        })?;
        outcome
    }

    fn level(
        &mut self,
        pid: u32,
        track: &str,
        series: &str,
        ts: i64,
        value: f64,
    ) -> io::Result<()> {
        let args = json!({printable(series): (value * 100.0).round() / 100.0});
        self.emit(json!({"ph": "C", "pid": pid, "name": track, "ts": ts, "args": args}))
    }

    /// Unlike a level, it falls to zero when its interval ends and no other follows.
    fn rate(
        &mut self,
        key: (u32, &'static str, String),
        (start, end): Span,
        value: f64,
    ) -> io::Result<()> {
        let (pid, track, series) = &key;
        if let Some(last) = self
            .rates
            .insert(key.clone(), end)
            .filter(|it| it + SLACK_US < start)
        {
            self.level(*pid, track, series, last, 0.0)?;
        }
        self.level(*pid, track, series, start, value)
    }

    /// On a track of its own name, where it may overlap others.
    fn slice(&mut self, pid: u32, name: &str, (start, end): Span, args: Value) -> io::Result<()> {
        let id = json!({"local": format!("{:#x}", self.events)});
        let mark = |ph, ts, args| json!({"ph": ph, "cat": "gpuwhy", "pid": pid, "id2": id, "name": name, "ts": ts, "args": args});
        self.emit(mark("b", start, args))?;
        self.emit(mark("e", end.max(start), json!({})))
    }

    fn incidents(&mut self) -> anyhow::Result<()> {
        for incident in self.reader.incidents(self.filter, None)? {
            let chain = &incident.chain;
            let pid = self.pid(&incident.host, Some(&chain.process))?;
            let end = incident.end();
            let args = json!({
                "incident": chain.incident, "state": chain.state, "severity": chain.severity,
                "lost_ms": chain.lost_ms, "summary": printable(&chain.summary), "advice": printable(&chain.advice),
                "links": Vec::from_iter(chain.links.iter().map(Layout::link)),
            });
            let span = (chain.started.as_microsecond(), end.as_microsecond());
            self.slice(
                pid,
                &format!("{}: {}", chain.symptom, chain.cause),
                span,
                args,
            )?;
        }
        Ok(())
    }

    fn health(&mut self, pid: u32, entry: Entry<Health>) -> anyhow::Result<()> {
        let (health, span) = (&entry.body, before(entry.time, entry.body.interval_ns));
        let total = health.states_ns.total().as_nanos() as f64;
        for (state, ns) in health.states_ns.iter() {
            self.rate(
                (pid, "% of time", state.to_string()),
                span,
                100.0 * ns as f64 / total,
            )?;
        }
        if let Some(rate) = health.step_rate {
            self.rate((pid, "steps", "a second".into()), span, rate)?;
        }
        Ok(())
    }

    fn thread(&mut self, pid: u32, entry: Entry<Thread>) -> anyhow::Result<()> {
        let Thread { interval_ns, time } = entry.body;
        let states = time.states_ns.iter();
        let ms =
            BTreeMap::from_iter(states.map(|(state, ns)| (format!("{state}_ms"), ns as f64 / 1e6)));
        let Some((state, _)) = time.states_ns.iter().max_by_key(|&(_, ns)| ns) else {
            return Ok(());
        };
        let name = format!("{} ({}): mostly {state}", time.comm, time.tid);
        Ok(self.slice(pid, &name, before(entry.time, interval_ns), json!(ms))?)
    }

    fn call(&mut self, pid: u32, entry: Entry<Call>) -> anyhow::Result<()> {
        let (call, (start, end)) = (&entry.body, before(entry.time, entry.body.duration_ns));
        let mut args = json!(call.arguments);
        (args["result"], args["reason"]) = (call.result.into(), json!(call.reason));
        if let Some(name) = &call.kernel_name {
            args["kernel_name"] = printable(name).into();
        }
        if let Some(id) = call.stack_id {
            args["stack"] = self
                .reader
                .stack(id)?
                .iter()
                .map(ToString::to_string)
                .collect();
        }
        Ok(self.emit(json!({
            "ph": "X", "cat": call.api, "pid": pid, "tid": call.tid, "name": printable(&call.function),
            "ts": start, "dur": end - start, "args": args,
        }))?)
    }

    fn calls(&mut self, pid: u32, entry: Entry<Calls>) -> anyhow::Result<()> {
        let (calls, span) = (&entry.body, before(entry.time, entry.body.interval_ns));
        let rate = calls.estimated() * 1e9 / calls.interval_ns.max(1) as f64;
        Ok(self.rate((pid, "calls a second", calls.function.clone()), span, rate)?)
    }

    fn memory(&mut self, pid: u32, entry: Entry<Held>) -> anyhow::Result<()> {
        let (held, ts) = (&entry.body, entry.time.as_microsecond());
        let series = format!("{}, {} API", held.place(), held.api);
        Ok(self.level(pid, "live bytes", &series, ts, held.live_bytes as f64)?)
    }

    fn gpu(&mut self, pid: u32, entry: Entry<Gpu>) -> anyhow::Result<()> {
        let (gpu, ts) = (&entry.body, entry.time.as_microsecond());
        for (series, value) in [
            ("utilization %", gpu.utilization.map(|it| it * 100.0)),
            ("used bytes", gpu.memory_used_bytes.map(|it| it as f64)),
            ("SM MHz", gpu.sm_clock_mhz.map(f64::from)),
        ] {
            if let Some(value) = value {
                self.level(pid, &format!("GPU {}", gpu.index), series, ts, value)?;
            }
        }
        Ok(())
    }

    fn note(&mut self, pid: u32, entry: Entry<Note>) -> anyhow::Result<()> {
        let notes = &entry.body.annotations;
        let name = printable(notes.phase.as_deref().unwrap_or("annotation"));
        let ts = entry.time.as_microsecond();
        Ok(self.emit(
            json!({"ph": "i", "s": "p", "pid": pid, "name": name, "ts": ts, "args": notes}),
        )?)
    }
}
