//! The socket that `gpuwhy top` reads. A daemon that traces serves it without a sink in its config.

use std::path::PathBuf;

use gpuwhy_model::Kind;

use super::{Sink, SinkSettings};
use crate::{Config, SourceSettings, TransformSettings};

#[derive(Clone, Debug, PartialEq)]
pub struct Top {
    pub path: PathBuf,
}

impl Top {
    pub const DEFAULT_PATH: &str = "/run/gpuwhy/top.sock";
}

impl Config {
    /// Adds the sink that serves `top_socket`, if there is anything to show.
    pub fn serving_top(mut self) -> Self {
        let is_cuda = |it: &crate::Source| matches!(it.settings, SourceSettings::Cuda(_));
        let Some(path) = self.top_socket.clone() else {
            return self;
        };
        if !self.sources.iter().any(is_cuda) {
            return self;
        }
        let traced = self.sources.iter().filter(|it| it.settings.is_exclusive());
        // The others only pass events on.
        let judges = self.transforms.iter().filter(|it| {
            use TransformSettings::{Correlate, Memory, Straggler};
            matches!(it.settings, Correlate(_) | Memory(_) | Straggler(_))
        });
        let inputs = (traced.map(|it| &it.name)).chain(judges.map(|it| &it.name));
        let mut name = "top".to_owned();
        while self.sinks.iter().any(|it| it.name == name) {
            name.push('_');
        }
        let kinds = [
            Kind::Chain,
            Kind::CudaCalls,
            Kind::JobHealth,
            Kind::ProcessEvent,
        ];
        let (inputs, settings) = (inputs.cloned().collect(), SinkSettings::Top(Top { path }));
        self.sinks
            .push(Sink::implicit(name, inputs, Some(kinds.into()), settings));
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::samples::parse;

    #[test]
    fn it_is_served_by_a_daemon_that_traces_unless_it_is_off() {
        let served = Config::default().serving_top();
        let inputs = ["cuda", "sched", "nccl", "why", "memory", "ranks"];
        assert_eq!(served.sinks.last().unwrap().inputs, inputs);

        let names = |keys: &str, source| {
            let sink = "sinks.top = { type = 'console', inputs = ['a'] }";
            let config = parse(&format!("{keys}\nsources.a.type = '{source}'\n{sink}"));
            Vec::from_iter(
                config
                    .unwrap()
                    .serving_top()
                    .sinks
                    .into_iter()
                    .map(|it| it.name),
            )
        };
        assert_eq!(names("", "cuda"), ["top", "top_"]);
        assert_eq!(names("top_socket = 'off'", "cuda"), ["top"]);
        assert_eq!(names("", "proc"), ["top"]);
    }
}
