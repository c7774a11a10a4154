//! Makes the running graph that of a config, at the start and at each reload.
//!
//! A component is known by its name. One that stays keeps its queue and its state. One that goes has
//! its inputs closed, and ends as it would with the daemon: its last records still reach its receivers.

use std::collections::HashMap;
use std::mem::{discriminant, take};
use std::sync::{Arc, mpsc};

use anyhow::Context;
use gpuwhy_config::Config;

use super::sink::Station;
use super::{Outlet, Outlets, Pipeline, Port, Reader, RunningSink, RunningTransform};

/// The outputs of the new graph, by name.
type Ports = HashMap<String, Port>;

impl Reader {
    /// New inputs come first, since a queue without an open input ends its reader.
    fn wire(&mut self, inputs: &[String], ports: &Ports) {
        let wanted = inputs.iter().filter_map(|name| ports.get(name).cloned());
        let old = std::mem::replace(&mut self.inputs, wanted.collect());
        for port in self.inputs.iter().filter(|port| !old.contains(port)) {
            port.connect(&self.queue);
        }
        // An input that is leaving closes by itself, after its last records.
        let stays = |port: &&Port| ports.values().any(|it| it == *port);
        for port in old.iter().filter(stays) {
            if !self.inputs.contains(port) {
                port.disconnect(&self.queue);
            }
        }
    }
}

fn take_first<T>(list: &mut Vec<T>, test: impl Fn(&T) -> bool) -> Option<T> {
    Some(list.remove(list.iter().position(test)?))
}

impl Pipeline {
    /// Transforms share this thread, so none sees the graph half changed.
    pub(super) fn arrange(&mut self, config: &Config) -> anyhow::Result<Outlets> {
        let is_first = self.sinks.is_empty();
        let outlets = self.arrange_sources(config);
        let mut leaving = self.arrange_transforms(config, is_first);
        leaving.extend(self.arrange_sinks(config));

        let sources = self.sources.iter().map(|(it, port)| (&it.name, port));
        let ports: Ports = sources
            .chain(self.transforms.iter().map(|it| (&it.config.name, &it.port)))
            .map(|(name, port)| (name.clone(), port.clone()))
            .collect();
        for transform in &mut self.transforms {
            transform.reader.wire(&transform.config.inputs, &ports);
        }
        for sink in &mut self.sinks {
            sink.reader.wire(&sink.config.inputs, &ports);
        }
        for mut reader in leaving {
            reader.wire(&[], &ports);
            self.leaving.extend(reader.task);
        }
        self.start_sinks(is_first)?;
        Ok(outlets)
    }

    fn arrange_sources(&mut self, config: &Config) -> Outlets {
        let (mut old, mut outlets) = (take(&mut self.sources), Outlets::new());
        for source in &config.sources {
            let port = match take_first(&mut old, |(it, _)| it.is_continued_by(source)) {
                Some((_, port)) => port,
                None => {
                    let outlet = Outlet::new(self.meters.add(&format!("sources.{}", source.name)))
                        .sharing(&self.memos);
                    let port = outlet.port.clone();
                    outlets.insert(source.name.clone(), outlet);
                    port
                }
            };
            self.sources.push((source.clone(), port));
        }
        outlets
    }

    /// Gives those that are leaving.
    fn arrange_transforms(&mut self, config: &Config, is_first: bool) -> Vec<Reader> {
        let mut old = take(&mut self.transforms);
        for wanted in &config.transforms {
            let known = take_first(&mut old, |it| {
                it.config.name == wanted.name
                    && discriminant(&it.config.settings) == discriminant(&wanted.settings)
            });
            let transform = match known {
                Some(known) => {
                    if known.config.settings != wanted.settings {
                        known.settings.send_replace(wanted.settings.clone());
                    }
                    RunningTransform {
                        config: wanted.clone(),
                        ..known
                    }
                }
                None => {
                    let outlet =
                        Outlet::new(self.meters.add(&format!("transforms.{}", wanted.name)))
                            .sharing(&self.memos);
                    let port = outlet.port.clone();
                    let (reader, settings) = self.spawn_transform(&wanted.settings, outlet);
                    if !is_first {
                        reader.queue.joins_late();
                    }
                    RunningTransform {
                        config: wanted.clone(),
                        reader,
                        port,
                        settings,
                    }
                }
            };
            self.transforms.push(transform);
        }
        old.into_iter().map(|it| it.reader).collect()
    }

    /// Gives those that are leaving.
    fn arrange_sinks(&mut self, config: &Config) -> Vec<Reader> {
        let mut old = take(&mut self.sinks);
        for wanted in &config.sinks {
            let (config, data_dir) = (wanted.clone(), self.data_dir.clone());
            let sink = match take_first(&mut old, |it| it.config.name == wanted.name) {
                Some(known) => {
                    known.station.change(&known.config, wanted, data_dir);
                    RunningSink { config, ..known }
                }
                None => {
                    let meter = self.meters.add(&format!("sinks.{}", wanted.name));
                    let station = Station::new(wanted, data_dir, self.pace, meter);
                    let reader = Reader {
                        queue: station.queue.clone(),
                        inputs: Vec::new(),
                        task: None,
                    };
                    RunningSink {
                        config,
                        reader,
                        station,
                    }
                }
            };
            self.sinks.push(sink);
        }
        old.into_iter().map(|it| it.reader).collect()
    }

    fn start_sinks(&mut self, waits: bool) -> anyhow::Result<()> {
        self.turns.retain(|_, turn| Arc::strong_count(turn) > 1);
        for index in 0..self.sinks.len() {
            let sink = &self.sinks[index];
            if sink.reader.task.is_some() {
                continue;
            }
            let (name, station) = (sink.config.name.clone(), sink.station.clone());
            let turn = self.turns.entry(name.clone()).or_default().clone();
            let (first, opening) = waits.then(mpsc::channel).unzip();
            let task = self.spawn_thread("sink", move |_| station.run(&turn, first))?;
            self.sinks[index].reader.task = Some(task);
            if let Some(opening) = opening {
                opening.recv()?.with_context(|| format!("sinks.{name}"))?;
            }
        }
        Ok(())
    }
}
