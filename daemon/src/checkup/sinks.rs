//! Whether each sink's destination answers.

use gpuwhy_config::{Sink, SinkSettings};
use gpuwhy_sinks::Reach;

use super::{Errand, Finding};

fn fix(settings: &SinkSettings) -> &'static str {
    match settings {
        SinkSettings::Kafka(_) => {
            "check `brokers`, `tls` and `sasl`, and that the topic exists and this user may write to it"
        }
        SinkSettings::Otlp(_) => {
            "check that the receiver is up, and the sink's `endpoint`, `protocol`, `signals`, `headers` and `tls`"
        }
        SinkSettings::Webhook(_) => {
            "check that the peer is up, and the sink's `url`, `auth` and `tls`"
        }
        SinkSettings::Prometheus(_) => {
            "stop what has the port, or set `listen` to a free one of this host"
        }
        SinkSettings::File(_)
        | SinkSettings::Pprof(_)
        | SinkSettings::Console(_)
        | SinkSettings::Store(_)
        | SinkSettings::Top(_) => "choose another path, or let gpuwhy's user write there",
    }
}

pub(super) fn ask(sink: &Sink) -> Errand<Finding> {
    let (sink, fix) = (sink.clone(), fix(&sink.settings));
    let late = Finding::failed(&sink.name, "it does not answer", fix);
    Errand::start(late, move || match gpuwhy_sinks::reach(&sink) {
        Ok(Reach::Answers(detail)) => Finding::ok(&sink.name, &detail),
        Ok(Reach::Doubtful(detail)) => Finding::warning(&sink.name, &detail, fix),
        Ok(Reach::Silent(detail)) => Finding::failed(&sink.name, &detail, fix),
        Err(error) => {
            // One that knows its fix ends in it.
            let text = error.to_string();
            let (problem, fix) = text.split_once("; ").unwrap_or((&text, fix));
            Finding::failed(&sink.name, problem, fix)
        }
    })
}
