//! The names of pods and their containers, from the names that the kubelet gives their logs.

use std::fs;
use std::path::Path;

#[derive(Debug, PartialEq)]
pub(super) struct Pod {
    pub name: String,
    pub namespace: String,
    pub container: Option<String>,
}

impl Pod {
    /// No name in Kubernetes has a `_`.
    pub(super) fn find(root: &Path, uid: &str, container_id: Option<&str>) -> Option<Self> {
        let by_container = container_id.and_then(|id| {
            let stem = stem_in(&root.join("var/log/containers"), &format!("-{id}.log"))?;
            let [name, namespace, container] = *stem.split('_').collect::<Vec<_>>() else {
                return None;
            };
            Some(Self {
                name: name.into(),
                namespace: namespace.into(),
                container: Some(container.into()),
            })
        });
        by_container.or_else(|| {
            let stem = stem_in(&root.join("var/log/pods"), &format!("_{uid}"))?;
            let (namespace, name) = stem.split_once('_')?;
            Some(Self {
                name: name.into(),
                namespace: namespace.into(),
                container: None,
            })
        })
    }
}

fn stem_in(folder: &Path, ending: &str) -> Option<String> {
    let mut entries = fs::read_dir(folder).ok()?.flatten();
    entries.find_map(|it| Some(it.file_name().to_str()?.strip_suffix(ending)?.to_owned()))
}
