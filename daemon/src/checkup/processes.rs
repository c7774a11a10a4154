//! What the daemon sees of each CUDA process that is running.

use std::collections::BTreeMap;
use std::sync::{Arc, mpsc};

use gpuwhy_config::Config;
use gpuwhy_model::{Api, Comm, Pid, Process};
use serde::Serialize;

use super::{Errand, Finding};
use crate::discovery::{self, Report, Sighting};
use crate::procfs::{self, Stat};
use crate::sources::cuda::Trial;
use crate::stacks::Outlook;
use crate::tracer::Orders;

const HUNG: &str = "see whether a file system hangs: `ps -eo stat,pid,wchan,comm | grep ^D`";
const AS_ROOT: &str =
    "run gpuwhy with sudo; on NFS with `root_squash`, make the files readable to all";

#[derive(Serialize)]
pub(super) struct Library {
    api: Api,
    /// How many of its functions' variants get probes.
    symbols: usize,
    /// Its name is the path.
    #[serde(flatten)]
    finding: Finding,
}

#[derive(Serialize)]
pub(super) struct Coverage {
    pub pid: Pid,
    pub comm: Comm,
    libraries: Vec<Library>,
    stacks: Finding,
}

impl Coverage {
    pub(super) fn findings(&self) -> impl Iterator<Item = &Finding> {
        self.libraries
            .iter()
            .map(|it| &it.finding)
            .chain([&self.stacks])
    }
}

/// Also gives a finding on the search itself. Without a `trial`, nothing can be said of any process.
pub(super) fn check(config: &Config, trial: Option<Trial>) -> (Option<Finding>, Vec<Coverage>) {
    let (Some(trial), Ok(Some(orders))) = (trial.map(Arc::new), Orders::of(config)) else {
        return (None, Vec::new());
    };
    let (is_whole, found) = survey();
    let (mut errands, mut left_out) = (Vec::new(), 0);
    for (pid, sightings) in found {
        match Stat::of_process(pid).map(|stat| stat.process(pid)) {
            Some(process) if orders.takes(&process) => {
                errands.push(examine(
                    process,
                    sightings,
                    trial.clone(),
                    config.stacks().is_some(),
                ));
            }
            Some(_) => left_out += 1,
            None => {}
        }
    }
    let mut all = Vec::from_iter(errands.into_iter().map(Errand::outcome));
    all.retain(|it| !procfs::has_ended(it.pid));
    let mut detail = format!("{} with a CUDA library", all.len());
    if left_out > 0 {
        detail += &format!(", and {left_out} that `include` or `exclude` leaves out");
    }
    let finding = match is_whole {
        true => Finding::ok("processes", &detail),
        false => Finding::warning(
            "processes",
            &format!("{detail}; the search did not end"),
            HUNG,
        ),
    };
    (Some(finding), all)
}

fn survey() -> (bool, BTreeMap<Pid, Vec<Sighting>>) {
    let (sender, reports) = mpsc::channel();
    let search = Errand::start(false, move || {
        discovery::survey_once(move |report| drop(sender.send(report)));
        true
    });
    let (is_whole, mut found) = (search.outcome(), BTreeMap::<_, Vec<Sighting>>::new());
    for report in reports.try_iter() {
        if let Report::Sighting(new) = report {
            let known = found.entry(new.pid).or_default();
            if known.iter().all(|it| it.mapping.file != new.mapping.file) {
                known.push(new);
            }
        }
    }
    (is_whole, found)
}

fn examine(
    process: Process,
    sightings: Vec<Sighting>,
    trial: Arc<Trial>,
    takes_stacks: bool,
) -> Errand<Coverage> {
    let Process { pid, comm, .. } = process;
    let late = Coverage {
        pid,
        comm: comm.clone(),
        libraries: Vec::new(),
        stacks: Finding::failed("stacks", "reading its files takes too long", HUNG),
    };
    Errand::start(late, move || Coverage {
        pid,
        comm,
        libraries: sightings.iter().map(|it| library(it, &trial)).collect(),
        stacks: match takes_stacks {
            true => stacks(pid),
            false => Finding::warning("stacks", "none are taken", "add a `symbolize` transform"),
        },
    })
}

fn library(sighting: &Sighting, trial: &Trial) -> Library {
    let (path, result) = (sighting.mapping.path.to_string_lossy(), trial.run(sighting));
    let finding = match &result {
        Ok((symbols, 0)) => Finding::ok(&path, &format!("{symbols} symbols can be probed")),
        Ok((symbols, untimed)) => Finding::warning(
            &path,
            &format!("{symbols} symbols can be probed, and {untimed} of them cannot be timed"),
            "set `uretprobes = true`, on a kernel where they are safe",
        ),
        Err(error) => {
            let fix = match error.downcast_ref::<std::io::Error>() {
                Some(_) => AS_ROOT,
                None => "have the job load NVIDIA's own, whole library, and not a stub",
            };
            Finding::failed(&path, &format!("its calls go unseen: {error:#}"), fix)
        }
    };
    Library {
        api: sighting.api,
        symbols: result.map_or(0, |(symbols, _)| symbols),
        finding,
    }
}

fn stacks(pid: Pid) -> Finding {
    const NAME: &str = "stacks";
    let outlook = match Outlook::of(pid) {
        Ok(outlook) => outlook,
        Err(error) => {
            return Finding::failed(NAME, &format!("cannot read its memory: {error}"), AS_ROOT);
        }
    };
    let some = |names: &[Arc<str>]| match names.split_at_checked(3) {
        Some((first, rest @ [_, ..])) => format!("{} and {} more", first.join(", "), rest.len()),
        _ => names.join(", "),
    };
    let mut flaws = Vec::new();
    if !outlook.unreadable.is_empty() {
        flaws.push((
            format!(
                "they stop at {}, which cannot be opened",
                some(&outlook.unreadable)
            ),
            AS_ROOT,
        ));
    }
    if let Some(Err(what)) = &outlook.python {
        flaws.push((
            format!("they have no Python frames, because it runs {what}"),
            "use an ordinary build of Python 3.9 to 3.14",
        ));
    }
    if !outlook.without_tables.is_empty() {
        flaws.push((
            format!(
                "they may stop at {}, for want of unwind tables",
                some(&outlook.without_tables)
            ),
            "build with `-fasynchronous-unwind-tables`, and link with `--eh-frame-hdr`",
        ));
    }
    let (details, fixes): (Vec<_>, Vec<_>) = flaws.into_iter().unzip();
    match &outlook.python {
        _ if !details.is_empty() => Finding::warning(NAME, &details.join("; "), &fixes.join("; ")),
        Some(Ok(version)) => Finding::ok(NAME, &format!("native and Python {version} frames")),
        _ => Finding::ok(NAME, "native frames"),
    }
}
