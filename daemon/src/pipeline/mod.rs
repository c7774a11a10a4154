//! Runs the graph that the config describes, and sees it drain.

mod arrange;
mod gaps;
mod order;
mod outlet;
mod queue;
#[cfg(test)]
pub(crate) mod samples;
mod sink;
mod transform;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::{io, thread};

use gpuwhy_config::{Config, Sink, Source, Transform, TransformSettings};
use gpuwhy_model::Mono;
use gpuwhy_sinks::DataDir;
use tokio::runtime::Handle;
use tokio::sync::{oneshot, watch};
use tokio::task::{Id, JoinSet};

use self::outlet::Port;
pub(crate) use self::outlet::{Memos, Outlet};
pub(crate) use self::queue::{Interest, Pace, Queue};
pub(crate) use self::sink::must_restart;
use self::sink::{Station, Turn};
use crate::meters::Meters;

/// For a transform, and for a sink that has a buffer behind its queue.
const QUEUE_BYTES: usize = 16 << 20;

/// For the sources that are yet to start, by their names.
pub(crate) type Outlets = HashMap<String, Outlet>;

/// The reading end of a transform or a sink.
struct Reader {
    queue: Arc<Queue>,
    inputs: Vec<Port>,
    task: Option<Id>,
}

struct RunningTransform {
    config: Transform,
    reader: Reader,
    port: Port,
    settings: watch::Sender<TransformSettings>,
}

struct RunningSink {
    config: Sink,
    reader: Reader,
    station: Arc<Station>,
}

/// The running transforms and sinks. They end once every source's outlet has been dropped.
pub(crate) struct Pipeline {
    pace: Pace,
    meters: Meters,
    memos: Memos,
    data_dir: Option<Arc<DataDir>>,
    sources: Vec<(Source, Port)>,
    /// Each comes after those that feed it.
    transforms: Vec<RunningTransform>,
    sinks: Vec<RunningSink>,
    turns: BTreeMap<String, Turn>,
    /// Each says whether it did all its work, unless it panicked.
    tasks: JoinSet<Option<bool>>,
    /// Those that may end while the sources run.
    leaving: HashSet<Id>,
}

impl Pipeline {
    /// Returns once every sink has opened.
    pub(crate) fn start(
        config: &Config,
        pace: Pace,
        meters: &Meters,
    ) -> anyhow::Result<(Self, Outlets)> {
        // A replay must neither send the live daemon's backlog nor add to it.
        let data_dir = if pace == Pace::Live {
            DataDir::report_strays(config);
            DataDir::lock(config)?.map(Arc::new)
        } else {
            None
        };
        let mut pipeline = Self {
            pace,
            meters: meters.clone(),
            memos: Memos::default(),
            data_dir,
            sources: Vec::new(),
            transforms: Vec::new(),
            sinks: Vec::new(),
            turns: BTreeMap::new(),
            tasks: JoinSet::new(),
            leaving: HashSet::new(),
        };
        let outlets = pipeline.arrange(config)?;
        Ok((pipeline, outlets))
    }

    /// Changes what differs, and waits for nothing. `data_dir` is for a pipeline that has none yet.
    pub(crate) fn reload(
        &mut self,
        config: &Config,
        data_dir: Option<DataDir>,
    ) -> anyhow::Result<Outlets> {
        self.data_dir = self.data_dir.take().or(data_dir.map(Arc::new));
        self.arrange(config)
    }

    pub(crate) fn has_data_dir(&self) -> bool {
        self.data_dir.is_some()
    }

    /// Runs a transform that is no part of the config. Its queue must have its inputs before anything is sent.
    pub(crate) fn add_transform(
        &mut self,
        settings: &TransformSettings,
        outlet: Outlet,
    ) -> Arc<Queue> {
        self.spawn_transform(settings, outlet).0.queue
    }

    /// Runs a component that blocks and is no part of the config. It may end when a reload removes its inputs.
    pub(crate) fn add_thread(
        &mut self,
        name: &str,
        work: impl FnOnce(&Handle) -> bool + Send + 'static,
    ) -> io::Result<()> {
        let task = self.spawn_thread(name, work)?;
        self.leaving.insert(task);
        Ok(())
    }

    fn spawn_transform(
        &mut self,
        settings: &TransformSettings,
        outlet: Outlet,
    ) -> (Reader, watch::Sender<TransformSettings>) {
        let machine = gpuwhy_transforms::build(settings);
        let interest = Interest {
            events: Box::new(machine.reads()),
            watermarks: true,
        };
        let queue = Queue::new(QUEUE_BYTES, self.pace, interest, outlet.meter().clone());
        let ((changes, settings), inbox) = (watch::channel(settings.clone()), queue.clone());
        let task = self.tasks.spawn(async move {
            transform::drive(machine, settings, &inbox, outlet, inbox.pace).await;
            Some(true)
        });
        let reader = Reader {
            queue,
            inputs: Vec::new(),
            task: Some(task.id()),
        };
        (reader, changes)
    }

    /// `work` says whether it did all that it was given.
    fn spawn_thread(
        &mut self,
        name: &str,
        work: impl FnOnce(&Handle) -> bool + Send + 'static,
    ) -> io::Result<Id> {
        let (runtime, (done, outcome)) = (Handle::current(), oneshot::channel());
        thread::Builder::new()
            .name(name.into())
            .spawn(move || done.send(work(&runtime)))?;
        Ok(self.tasks.spawn(async { outcome.await.ok() }).id())
    }

    pub(crate) fn reopen_files(&self) {
        self.sinks.iter().for_each(|it| it.station.ask_to_reopen());
    }

    /// The source or transform that is furthest behind, and the time that it has reached. One that only
    /// waits for its input is not named before that input.
    pub(crate) fn slowest(&self) -> Option<(String, Mono)> {
        let sources = (self.sources.iter()).map(|(it, port)| ("sources", &it.name, port));
        let transforms =
            (self.transforms.iter()).map(|it| ("transforms", &it.config.name, &it.port));
        let all = sources.chain(transforms);
        all.map(|(role, name, port)| (format!("{role}.{name}"), port.reached()))
            .min_by_key(|(_, reached)| *reached)
    }

    /// Waits for a component to end that should not while the sources run.
    pub(crate) async fn broken(&mut self) {
        while let Some(Ok((task, Some(_)))) = self.tasks.join_next_with_id().await {
            if !self.leaving.remove(&task) {
                return;
            }
        }
    }

    /// Waits for all to end, and says whether they did all their work.
    pub(crate) async fn drained(&mut self) -> bool {
        let mut complete = true;
        while let Some(outcome) = self.tasks.join_next().await {
            complete &= matches!(outcome, Ok(Some(true)));
        }
        complete
    }
}
