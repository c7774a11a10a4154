//! Puts together what a process's cgroups, environment and user say about it.

use std::path::Path;
use std::sync::Arc;

use gpuwhy_model::{Identity, Pid};

use super::cgroups::Paths;
use super::kubelet::Pod;
use super::variables::Variables;
use crate::procfs;

/// The real user. Reading it never waits for the process.
pub(super) fn uid(root: &Path, pid: Pid) -> Option<u32> {
    let ids = procfs::status_numbers(root.join(format!("proc/{pid}/status")), "Uid:")?;
    ids.first().copied()
}

/// All but its GPUs. The host's user database can take any time to answer.
pub(super) fn identity(root: &Path, pid: Pid, variables: &Variables, host: &str) -> Identity {
    let paths = Paths::read(root, pid);
    let (container_id, unit) = (paths.container_id(), paths.unit());
    let pod = (paths.pod_uid()).and_then(|uid| Pod::find(root, &uid, container_id));
    let slurm = match (paths.slurm(), variables.slurm()) {
        (Some((job, None)), Some((claimed, step))) if job == claimed => Some((job, step)),
        (proven, claimed) => proven.or(claimed),
    };
    let step = slurm.and_then(|(_, step)| step);
    let rank = variables.rank(step.is_none_or(|step| step.parse::<u32>().is_ok()));
    let container = pod.as_ref().and_then(|it| it.container.as_deref());

    // Containers on one host each have a loopback address of their own.
    let here = container_id.map_or(host, |id| &id[..12]);
    let launch = || {
        let (launcher, id) = variables.launch(pod.as_ref().map_or(here, |it| &it.name))?;
        Some(match &pod {
            Some(pod) => format!("{launcher}:{}/{id}", pod.namespace),
            None => format!("{launcher}:{id}"),
        })
    };
    // A scope or a user's manager holds whatever that user runs.
    let service = unit.filter(|it| it.ends_with(".service") && !it.starts_with("user@"));
    let job = (slurm.map(|(id, _)| format!("slurm:{id}")))
        .or_else(launch)
        .or_else(|| (pod.as_ref()).map(|it| format!("k8s:{}/{}", it.namespace, it.name)))
        .or_else(|| container_id.map(|_| format!("container:{here}")))
        .or_else(|| service.map(|unit| format!("systemd:{host}/{unit}")));
    Identity {
        job: job.map(Arc::from),
        step: step.map(Arc::from),
        rank: rank.map(|(rank, _)| rank),
        world_size: rank.and_then(|(_, size)| size),
        user: uid(root, pid).map(|uid| match uzers::get_user_by_uid(uid) {
            Some(user) => user.name().to_string_lossy().into(),
            None => uid.to_string().into(),
        }),
        container: container.or(container_id).map(Arc::from),
        container_id: container_id.map(Arc::from),
        pod: pod.as_ref().map(|it| it.name.as_str().into()),
        namespace: pod.as_ref().map(|it| it.namespace.as_str().into()),
        unit: unit.map(Arc::from),
        gpus: Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use serde_json::{Value, json};

    use super::*;

    const ID: &str = "0123456789ab0123456789ab0123456789ab0123456789ab0123456789ab0123";

    fn look_up(cgroup: &str, environment: &str, logs: &[&str]) -> Value {
        let root = tempfile::tempdir().unwrap();
        let own = root.path().join("proc/7");
        fs::create_dir_all(&own).unwrap();
        for (file, text) in [
            ("cgroup", format!("0::{}\n", cgroup.replace("ID", ID))),
            ("environ", environment.replace(' ', "\0")),
            ("status", "Name:\tjob\nUid:\t4000000000\t0\t0\t0\n".into()),
        ] {
            fs::write(own.join(file), text).unwrap();
        }
        for log in logs {
            fs::create_dir_all(root.path().join("var/log").join(log.replace("ID", ID))).unwrap();
        }
        let variables = Variables::read(root.path(), Pid(7));
        json!(identity(root.path(), Pid(7), &variables, "gpu-17"))
    }

    #[test]
    fn slurms_cgroup_outranks_what_the_environment_claims() {
        let job = "/system.slice/slurmstepd.scope/job_8812";
        let environment = "SLURM_JOB_ID=1 SLURM_STEP_ID=9 SLURM_PROCID=3 SLURM_NTASKS=8";
        assert_eq!(
            look_up(&format!("{job}/step_0/user/task_3"), environment, &[]),
            json!({
                "job": "slurm:8812", "step": "0", "rank": 3, "world_size": 8,
                "user": "4000000000", "unit": "slurmstepd.scope",
            })
        );
        let script = look_up(&format!("{job}/step_batch"), environment, &[]);
        assert_eq!(
            (&script["step"], &script["rank"]),
            (&json!("batch"), &Value::Null)
        );
    }

    #[test]
    fn a_pod_is_named_by_its_containers_log_or_else_by_its_own() {
        const POD: &str = "/kubepods/pod12-ab/ID";
        let logs = [
            "pods/ml_train-0_12-ab",
            "containers/train-0_ml_py-torch-ID.log",
        ];
        assert_eq!(
            look_up(POD, "", &logs),
            json!({
                "job": "k8s:ml/train-0", "user": "4000000000", "container": "py-torch",
                "container_id": ID, "pod": "train-0", "namespace": "ml",
            })
        );
        let early = look_up(POD, "RANK=1 MASTER_ADDR=master-0 MASTER_PORT=1", &logs[..1]);
        assert_eq!(
            ["job", "pod", "container"].map(|field| &early[field]),
            ["torchrun:ml/master-0:1", "train-0", ID]
        );
    }

    #[test]
    fn a_container_or_a_service_is_a_job_and_a_login_is_none() {
        for (cgroup, job) in [
            (
                "/system.slice/docker-ID.scope",
                json!("container:0123456789ab"),
            ),
            (
                "/system.slice/vllm.service",
                json!("systemd:gpu-17/vllm.service"),
            ),
            ("/user.slice/user-7.slice/session-2.scope", Value::Null),
            (
                "/user.slice/user-7.slice/user@7.service/app.slice",
                Value::Null,
            ),
        ] {
            assert_eq!(look_up(cgroup, "", &[])["job"], job, "{cgroup}");
        }
    }
}
