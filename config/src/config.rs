//! The whole file, and the rules that span components.

use std::collections::HashMap;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use gpuwhy_model::Labels;

use crate::error::clipped;
use crate::graph::{Graph, Role};
use crate::read::{self, Environment, Table};
use crate::value::{ConfigPath, SocketPath};
use crate::{
    Error, Sink, SinkSettings, Source, Symbolize, Top, Transform, TransformSettings, labels, load,
};

/// A pipeline that has passed every check.
#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    /// The directory for state that outlives the daemon.
    pub data_dir: PathBuf,
    /// Where `gpuwhy top` finds the daemon. `None` if it is turned off.
    pub top_socket: Option<PathBuf>,
    pub labels: Labels,
    pub sources: Vec<Source>,
    /// Each comes after the transforms that feed it.
    pub transforms: Vec<Transform>,
    pub sinks: Vec<Sink>,
}

impl Config {
    /// From a file, or from the `.toml` files of a directory.
    pub fn load(path: &Path) -> Result<Self, Error> {
        let files = load::files(path)?;
        let parts: Vec<_> = files
            .iter()
            .map(|(file, text)| (&**file, &**text))
            .collect();
        read::document(&parts, path, &|name| std::env::var_os(name), Self::read)
    }

    /// Stacks are taken only if a transform names them, and the first such has the say in how.
    pub fn stacks(&self) -> Option<&Symbolize> {
        self.transforms.iter().find_map(|it| match &it.settings {
            TransformSettings::Symbolize(settings) => Some(settings),
            _ => None,
        })
    }

    /// `file` only names the text in errors.
    pub fn parse(text: &str, file: &Path) -> Result<Self, Error> {
        Self::parse_in(text, file, &|name| std::env::var_os(name))
    }

    /// The same, with variables from `environment` and not from the process.
    pub(crate) fn parse_in(
        text: &str,
        file: &Path,
        environment: Environment<'_>,
    ) -> Result<Self, Error> {
        if text.len() > load::MAX_BYTES {
            return Err(Error::TooLarge { file: file.into() });
        }
        read::document(&[(file, text)], file, environment, Self::read)
    }

    /// Leaves out what it reported, and carries on to find more.
    fn read(mut root: Table<'_>) -> Self {
        let data_dir = root.optional("data_dir");
        let top_socket = root.optional("top_socket");
        let top_socket = top_socket.map_or_else(|| Top::DEFAULT_PATH.into(), |SocketPath(it)| it);
        let labels = labels::read(&mut root);
        let mut graph = Graph::default();
        let sources = components(&mut root, Role::Source, &mut graph, Source::read);
        let transforms = components(&mut root, Role::Transform, &mut graph, Transform::read);
        let sinks = components(&mut root, Role::Sink, &mut graph, Sink::read);
        root.report_unknown_keys(&[]);
        check_exclusive_sources(&sources);
        check_file_paths(&sinks);
        check_rotated_paths(&sinks);
        check_listeners(&sinks);

        let rank = graph.check();
        let mut transforms = values(transforms);
        transforms.sort_by_key(|transform| rank.get(transform.name.as_str()).copied());
        Self {
            data_dir: data_dir.map_or_else(|| "/var/lib/gpuwhy".into(), |ConfigPath(path)| path),
            top_socket: Some(top_socket).filter(|path| path != Path::new("off")),
            labels,
            sources: values(sources),
            transforms,
            sinks: values(sinks),
        }
    }
}

/// What `gpuwhy run` uses without a config.
impl Default for Config {
    #[expect(clippy::expect_used, reason = "the text is compiled in, and tested")]
    fn default() -> Self {
        Self::parse(include_str!("../default.toml"), Path::new("default.toml"))
            .expect("the default config is valid")
    }
}

fn components<'a, T>(
    root: &mut Table<'a>,
    role: Role,
    graph: &mut Graph<'a>,
    read: fn(&str, &mut Table<'a>) -> Option<T>,
) -> Vec<(T, Table<'a>)> {
    let section = role.section();
    let none = format!("no {section}; add one, such as {}", role.example());
    let is_needed = role != Role::Transform;
    let Some(node) = root.take(section) else {
        if is_needed {
            root.report_missing(section, &none);
        }
        return Vec::new();
    };
    let example = format!("a table with a name, such as {}", role.example());
    let Some(entries) = node.table(&example) else {
        return Vec::new();
    };
    if is_needed && entries.iter().next().is_none() {
        node.report(none);
    }
    let mut found = Vec::new();
    for (name, node) in entries.iter() {
        if let Some(mut table) = node.table(&example) {
            graph.add(name, role, node, table.get("inputs"));
            found.extend(read(name, &mut table).map(|component| (component, table)));
        }
    }
    found
}

fn values<T>(components: Vec<(T, Table<'_>)>) -> Vec<T> {
    components.into_iter().map(|(value, _)| value).collect()
}

/// For a key that only one component may hold: who had it first, if not `name`.
fn holder<'a, K: Eq + std::hash::Hash>(
    holders: &mut HashMap<K, &'a str>,
    key: K,
    name: &'a str,
) -> Option<&'a str> {
    Some(*holders.entry(key).or_insert(name)).filter(|&first| first != name)
}

fn check_exclusive_sources(sources: &[(Source, Table<'_>)]) {
    let mut holders = HashMap::new();
    for (source, table) in sources {
        let type_name = source.settings.type_name();
        if source.settings.is_exclusive()
            && let Some(first) = holder(&mut holders, type_name, &source.name)
            && let Some(node) = table.get("type")
        {
            node.report(format!(
                "only one source may have type `{type_name}`, and `{}` has it; one source can feed many inputs",
                clipped(first)
            ));
        }
    }
}

fn absolute(path: &Path) -> PathBuf {
    std::path::absolute(path).unwrap_or_else(|_| path.to_owned())
}

fn check_file_paths(sinks: &[(Sink, Table<'_>)]) {
    let mut holders = HashMap::new();
    for (sink, table) in sinks {
        let (path, key, what) = match &sink.settings {
            SinkSettings::File(file) => (&file.path, "path", "file"),
            SinkSettings::Store(store) => (&store.path, "path", "file"),
            SinkSettings::Pprof(pprof) => (&pprof.directory, "directory", "directory"),
            _ => continue,
        };
        if let Some(first) = holder(&mut holders, absolute(path), &sink.name)
            && let Some(node) = table.get(key)
        {
            node.report(format!(
                "sink `{}` already writes to this {what}; give one sink both inputs, or use another path",
                clipped(first)
            ));
        }
    }
}

/// A sink that rotates `x` renames and deletes `x.1`, `x.2` and so on.
fn check_rotated_paths(sinks: &[(Sink, Table<'_>)]) {
    let files = sinks
        .iter()
        .filter_map(|(sink, table)| match &sink.settings {
            SinkSettings::File(file) => Some((&sink.name, file, table)),
            _ => None,
        });
    let rotated: HashMap<_, _> = files
        .clone()
        .filter(|(_, file, _)| file.rotate.is_some())
        .map(|(name, file, _)| (absolute(&file.path), name))
        .collect();
    for (_, file, table) in files {
        if let Some(number) = file.path.extension().and_then(|it| it.to_str())
            && number.parse::<u32>().is_ok()
            && let Some(owner) = rotated.get(&absolute(&file.path).with_extension(""))
            && let Some(node) = table.get("path")
        {
            node.report(format!(
                "sink `{}` rotates its file into this one; use another path",
                clipped(owner)
            ));
        }
    }
}

fn check_listeners(sinks: &[(Sink, Table<'_>)]) {
    // On Linux, `[::]` takes the port on every IPv4 address too.
    let covers =
        |a: IpAddr, b: IpAddr| a == b || a.is_unspecified() && (a.is_ipv6() || b.is_ipv4());
    let mut by_port: HashMap<u16, Vec<(IpAddr, &str)>> = HashMap::new();
    for (sink, table) in sinks {
        let SinkSettings::Prometheus(settings) = &sink.settings else {
            continue;
        };
        let (ip, port) = (settings.listen.ip(), settings.listen.port());
        let holders = by_port.entry(port).or_default();
        if port != 0
            && let Some((_, first)) = holders
                .iter()
                .find(|(held, _)| covers(*held, ip) || covers(ip, *held))
            && let Some(node) = table.get("listen")
        {
            node.report(format!(
                "sink `{}` already listens there; give one sink both inputs, or use another port",
                clipped(first)
            ));
        }
        holders.push((ip, &sink.name));
    }
}

#[cfg(test)]
mod tests {
    use gpuwhy_model::Kind;

    use super::*;
    use crate::samples::{MINIMAL, mistakes, parse};
    use crate::{Console, Correlate, Cuda, Proc, Scheduler, SourceSettings};

    #[test]
    fn the_default_traces_everything_and_prints_chains() {
        let config = Config::default();
        assert_eq!(config, Config::load(Path::new("default.toml")).unwrap());
        assert_eq!(config.data_dir, Path::new("/var/lib/gpuwhy"));
        let sources: Vec<_> = config
            .sources
            .iter()
            .map(|one| (&*one.name, one.settings.clone()))
            .collect();
        assert_eq!(
            sources,
            [
                ("cuda", SourceSettings::Cuda(Cuda::default())),
                ("sched", SourceSettings::Scheduler(Scheduler::default())),
                ("host", SourceSettings::Proc(Proc::default())),
                ("gpu", SourceSettings::Nvml(crate::Nvml::default())),
                ("nccl", SourceSettings::Nccl(Default::default())),
                ("notes", SourceSettings::Annotations(Default::default())),
            ]
        );
        let ([_stacks, why, _memory, _ranks], [console]) =
            (&config.transforms[..], &config.sinks[..])
        else {
            panic!("{config:?}");
        };
        assert_eq!(why.inputs, ["stacks", "host", "gpu", "nccl", "notes"]);
        assert_eq!(
            why.settings,
            TransformSettings::Correlate(Correlate::default())
        );
        assert_eq!(console.inputs, ["why", "memory", "ranks"]);
        assert_eq!(console.kinds, Some(vec![Kind::Chain]));
        assert_eq!(console.settings, SinkSettings::Console(Console::default()));
    }

    #[test]
    fn every_shipped_example_is_valid() {
        let examples: Vec<_> = std::fs::read_dir(".")
            .unwrap()
            .map(|entry| entry.unwrap().path())
            .filter(|path| {
                path.extension() == Some("toml".as_ref()) && !path.ends_with("Cargo.toml")
            })
            .collect();
        assert!(examples.len() >= 2);
        for example in examples {
            Config::load(&example).unwrap_or_else(|error| panic!("{error}"));
        }
    }

    #[test]
    fn a_bom_and_crlf_change_neither_the_config_nor_line_numbers() {
        let windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
        assert_eq!(parse(&windows(MINIMAL)), parse(MINIMAL));
        let wrong = format!("{MINIMAL}color = 1\n");
        assert_eq!(parse(&windows(&wrong)), parse(&wrong));
    }

    #[test]
    fn an_empty_file_lacks_sources_and_sinks() {
        assert_eq!(
            parse("").unwrap_err(),
            "\
a.toml:1: sinks: no sinks; add one, such as [sinks.console] with type = \"console\"
a.toml:1: sources: no sources; add one, such as [sources.cuda] with type = \"cuda\""
        );
        assert!(
            parse("\n[sources]\n[sinks]")
                .unwrap_err()
                .starts_with("a.toml:2: sources: no sources")
        );
    }

    #[test]
    fn a_misspelt_section_is_one_mistake() {
        assert_eq!(
            parse(&MINIMAL.replace("sinks", "sink")).unwrap_err(),
            "a.toml:3: sink: unknown table; did you mean `sinks`?"
        );
    }

    #[test]
    fn a_component_without_a_name_is_shown_how_to_get_one() {
        assert_eq!(
            mistakes("[transforms]\ntype = 'correlate'"),
            "a.toml:2: transforms.type: expected a table with a name, such as [transforms.why] with type = \"correlate\", found a quoted string"
        );
    }

    #[test]
    fn only_sources_outside_the_kernel_can_be_repeated() {
        assert_eq!(mistakes("[sources.b]\ntype = 'proc'"), "");
        assert_eq!(
            mistakes("[sources.a]\ntype = 'cuda'\n[sources.b]\ntype = 'cuda'"),
            "a.toml:4: sources.b.type: only one source may have type `cuda`, and `a` has it; one source can feed many inputs"
        );
    }

    #[test]
    fn no_sink_writes_where_another_rotates_to() {
        let sinks = "sinks.a = { type = 'file', inputs = ['host'], path = 'x.log.2' }\n\
            sinks.b = { type = 'file', inputs = ['host'], path = 'x.log', rotate = {} }\n\
            sources.host.type = 'proc'";
        assert_eq!(
            parse(sinks).unwrap_err(),
            "a.toml:1: sinks.a.path: sink `b` rotates its file into this one; use another path"
        );
        assert!(parse(&sinks.replace(", rotate = {}", "")).is_ok());
    }

    #[test]
    fn two_sinks_cannot_listen_on_addresses_that_overlap() {
        let sink = |name, listen| {
            format!("[sinks.{name}]\ntype = 'prometheus'\ninputs = ['host']\nlisten = '{listen}'\n")
        };
        let clash = "a.toml:8: sinks.b.listen: sink `a` already listens there; give one sink both inputs, or use another port";
        for (a, b, message) in [
            ("localhost:1", "127.0.0.1:1", clash),
            ("127.0.0.1:1", "0.0.0.0:1", clash),
            ("[::]:1", "127.0.0.1:1", clash),
            ("0.0.0.0:1", "[::1]:1", ""),
            ("127.0.0.1:1", "127.0.0.1:2", ""),
            ("127.0.0.1:0", "127.0.0.1:0", ""),
        ] {
            assert_eq!(mistakes(&(sink("a", a) + &sink("b", b))), message);
        }
    }

    #[test]
    fn two_spellings_of_one_path_collide() {
        let sink = |name, path| {
            format!("[sinks.{name}]\ntype = 'file'\ninputs = ['host']\npath = '{path}'\n")
        };
        assert_eq!(
            mistakes(&(sink("a", "log/x") + &sink("b", "./log//x"))),
            "a.toml:8: sinks.b.path: sink `a` already writes to this file; give one sink both inputs, or use another path"
        );
    }
}
