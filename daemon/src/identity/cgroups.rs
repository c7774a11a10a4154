//! What the names of a process's cgroups say about it. Managers choose those, and the job does not.

use std::fs;
use std::path::Path;

use gpuwhy_model::Pid;

/// One for each hierarchy. Reading them never waits for the process.
pub(super) struct Paths(Vec<String>);

impl Paths {
    pub(super) fn read(root: &Path, pid: Pid) -> Self {
        let bytes = fs::read(root.join(format!("proc/{pid}/cgroup"))).unwrap_or_default();
        Self::parse(&String::from_utf8_lossy(&bytes))
    }

    fn parse(text: &str) -> Self {
        let paths = text.lines().filter_map(|line| line.splitn(3, ':').nth(2));
        Self(paths.map(str::to_owned).collect())
    }

    /// Each path, and those above it.
    pub(super) fn lineage(&self) -> impl Iterator<Item = &str> {
        let ancestors = self.0.iter().flat_map(|it| Path::new(it).ancestors());
        ancestors.filter_map(Path::to_str)
    }

    fn find<'a, T>(&'a self, read: impl Fn(&[&'a str]) -> Option<T>) -> Option<T> {
        // Version 2 comes last in the file, and version 1 hierarchies beside it may be less exact.
        let mut paths = self.0.iter().rev();
        paths.find_map(|path| read(&path.split('/').skip(1).collect::<Vec<_>>()))
    }

    /// The job's id and the step, from `/slurm/uid_1/job_2/step_3` or `…/slurmstepd.scope/job_2/step_3`.
    pub(super) fn slurm(&self) -> Option<(&str, Option<&str>)> {
        self.find(|names| {
            let is_slurms =
                |name: &&str| name.starts_with("slurm") || name.ends_with("slurmstepd.scope");
            let mut below = names[names.iter().position(is_slurms)?..].iter();
            let job = below.find_map(|name| name.strip_prefix("job_"))?;
            let step = below.next().and_then(|name| name.strip_prefix("step_"));
            job.parse::<u64>().is_ok().then_some((job, step))
        })
    }

    /// The innermost, from `ID`, `docker-ID.scope`, `cri-containerd-ID.scope` and the like.
    pub(super) fn container_id(&self) -> Option<&str> {
        self.find(|names| {
            names.iter().rev().find_map(|name| {
                let id = name.trim_end_matches(".scope").rsplit(['-', ':']).next()?;
                let is_id = id.len() == 64 && id.bytes().all(|it| it.is_ascii_hexdigit());
                // A monitor is beside its container, and has its id.
                (is_id && !name.contains("-conmon-")).then_some(id)
            })
        })
    }

    /// From `podUID` or `kubepods-burstable-podUID.slice`, in which `_` stands for `-`.
    pub(super) fn pod_uid(&self) -> Option<String> {
        self.find(|names| {
            let below = &names[names.iter().position(|it| it.contains("kubepods"))?..];
            below.iter().find_map(|name| {
                let uid = name.split_once("-pod").map(|(_, uid)| uid);
                let uid = uid.or(name.strip_prefix("pod"))?.split('.').next()?;
                Some(uid.replace('_', "-"))
            })
        })
    }

    /// The system's unit. What lies below that is the unit's own to name.
    pub(super) fn unit(&self) -> Option<&str> {
        self.find(|names| {
            let name = names.iter().find(|name| !name.ends_with(".slice"))?;
            (name.ends_with(".service") || name.ends_with(".scope")).then_some(*name)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn v2(path: &str) -> Paths {
        Paths::parse(&format!("0::{path}\n"))
    }

    #[test]
    fn slurm_is_found_under_either_version() {
        let v1 = Paths::parse(
            "5:memory:/slurm_n1/uid_7/job_88/step_batch/task_0\n1:name=systemd:/system.slice/slurmd.service\n0::/",
        );
        assert_eq!(v1.slurm(), Some(("88", Some("batch"))));
        assert_eq!(v1.unit(), Some("slurmd.service"));
        let scope = "/system.slice/n1_slurmstepd.scope";
        let step = v2(&format!("{scope}/job_88/step_2/user/task_0"));
        assert_eq!(step.slurm(), Some(("88", Some("2"))));
        assert_eq!(v2(&format!("{scope}/system")).slurm(), None);
        assert_eq!(v2("/batch/job_88").slurm(), None);
    }

    #[test]
    fn a_container_is_found_under_each_runtime() {
        let id = "0a".repeat(32);
        for path in [
            "/docker/ID",
            "/system.slice/docker-ID.scope",
            "/machine.slice/libpod-ID.scope/container",
            "/kubepods.slice/kubepods-pod1.slice/crio-ID.scope",
            "/system.slice/containerd.service/kubepods-pod1.slice:cri-containerd:ID",
        ] {
            assert_eq!(
                v2(&path.replace("ID", &id)).container_id(),
                Some(&*id),
                "{path}"
            );
        }
        let monitor = v2(&format!("/machine.slice/libpod-conmon-{id}.scope"));
        assert_eq!(monitor.container_id(), None);
    }

    #[test]
    fn a_pod_is_found_under_either_driver() {
        for path in [
            "/kubepods/burstable/pod12-ab/c",
            "/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod12_ab.slice/c.scope",
        ] {
            assert_eq!(v2(path).pod_uid().as_deref(), Some("12-ab"), "{path}");
        }
        assert_eq!(v2("/podman/x").pod_uid(), None);
    }

    #[test]
    fn a_user_cannot_pass_for_a_unit_of_the_system() {
        let own = v2("/user.slice/user-7.slice/user@7.service/app.slice/sshd.service");
        assert_eq!(own.unit(), Some("user@7.service"));
        assert_eq!(v2("/").unit(), None);
    }
}
