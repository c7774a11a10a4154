//! Makes up the events of a few processes, and keeps what the transform says.

use std::sync::Arc;
use std::time::Duration;

use gpuwhy_config::Memory as Settings;
use gpuwhy_model::{
    Api, Arguments, Body, CallClass, CallReason, Caller, Chain, CudaActivity, CudaCall, Event,
    Frame, Gpu, GpuMemory, GpuProcess, Handle, Id, MemoryKind, Mono, Pid, Place, Process, Profile,
    ProfileType, Sampling, Stack, Tally, Tid, Timestamp,
};

use crate::Transform;
use crate::memory::Memory;

pub(super) const MIB: u64 = 1 << 20;
pub(super) const GIB: u64 = 1 << 30;
pub(super) const JOB: u32 = 100;

pub(super) fn process(pid: u32) -> Process {
    Process {
        pid: Pid(pid),
        comm: format!("p{pid}").as_str().into(),
        start_ticks: 1,
        identity: Default::default(),
    }
}

pub(super) fn stack(function: &str) -> Stack {
    let native = Frame {
        module: Some("libcuda.so.1".into()),
        ..Frame::named("cuMemAlloc_v2")
    };
    let python = Frame {
        file: Some("/app/train.py".into()),
        line: Some(7),
        ..Frame::named(function)
    };
    vec![native, python].into()
}

/// By the job's main thread, on the primary context of device 0.
pub(super) fn call(function: &'static str, class: CallClass, address: u64) -> CudaCall {
    CudaCall {
        process: process(JOB),
        tid: Tid(JOB),
        api: match function.starts_with("cuda") {
            true => Api::Runtime,
            false => Api::Driver,
        },
        function: function.into(),
        class,
        reason: CallReason::Memory,
        duration: Duration::from_micros(10),
        result: 0,
        arguments: Arguments {
            address: Some(Handle(address)),
            ..Arguments::default()
        },
        nested: false,
        place: Some(Place {
            device: Some(0),
            visible_as: Some("0".into()),
            ..Place::default()
        }),
        kernel_name: None,
        stack: Stack::default(),
    }
}

pub(super) fn alloc(function: &'static str, address: u64, bytes: u64) -> CudaCall {
    let mut call = call(function, CallClass::Alloc, address);
    call.arguments.bytes = Some(bytes);
    call
}

pub(super) fn alloc_from(site: &str, address: u64, bytes: u64) -> CudaCall {
    CudaCall {
        stack: stack(site),
        ..alloc("cuMemAlloc", address, bytes)
    }
}

pub(super) fn free(address: u64) -> CudaCall {
    call("cuMemFree", CallClass::Free, address)
}

pub(super) fn placed(mut call: CudaCall, change: impl FnOnce(&mut Place)) -> CudaCall {
    change(call.place.as_mut().unwrap());
    call
}

pub(super) struct World {
    pub memory: Memory,
    pub output: Vec<Arc<Event>>,
    pub sampling: Sampling,
    pub is_launching: bool,
    now: Mono,
}

impl World {
    pub(super) fn new() -> Self {
        Self {
            memory: Memory::new(Settings::default()),
            output: Vec::new(),
            sampling: Sampling::default(),
            is_launching: true,
            now: Mono(1),
        }
    }

    pub(super) fn send(&mut self, body: Body) {
        self.now.0 += 1;
        let event = Arc::new(Event {
            id: Id(self.now.0.into()),
            at: self.now,
            time: Timestamp::from_nanosecond(self.now.0.into()).unwrap(),
            host: "gpu-17".into(),
            labels: Default::default(),
            body,
        });
        assert!(self.memory.reads()(&event));
        self.memory.process(&event, &mut self.output);
    }

    pub(super) fn call(&mut self, call: CudaCall) {
        self.send(Body::CudaCall(Box::new(call)));
    }

    /// A driver call, and the runtime call around it.
    pub(super) fn through_runtime(&mut self, function: &'static str, call: CudaCall) {
        self.call(CudaCall {
            nested: true,
            ..call.clone()
        });
        self.call(CudaCall {
            api: Api::Runtime,
            function: function.into(),
            ..call
        });
    }

    fn activity(&mut self, pid: u32, exited: bool) {
        let caller = Caller {
            tid: Tid(pid),
            launches: self.is_launching.then_some(Tally {
                count: 10,
                last: self.now,
            }),
            waits: None,
            beats: Vec::new(),
            in_flight: None,
            idle_ns: None,
            last_kernels: Vec::new(),
        };
        self.send(Body::CudaActivity(CudaActivity {
            process: process(pid),
            interval: Duration::from_millis(100),
            callers: vec![caller],
            sampling: self.sampling.clone(),
            exited,
        }));
    }

    /// Each is 100 ms of the job.
    pub(super) fn ticks(&mut self, count: u64) {
        for _ in 0..count {
            self.now = self.now + Duration::from_millis(100);
            self.activity(JOB, false);
        }
    }

    pub(super) fn exit(&mut self, pid: u32) {
        self.activity(pid, true);
    }

    pub(super) fn stop(&mut self) {
        self.memory.finish(&mut self.output);
    }

    /// A reading of a GPU of 16 GiB, with pids and what they hold.
    pub(super) fn nvml(&mut self, index: u32, holders: &[(u32, u64)]) {
        let uuid: Arc<str> = format!("GPU-{index}abc").into();
        let used: u64 = holders.iter().map(|(_, bytes)| bytes).sum();
        let mut gpu = Box::<Gpu>::default();
        (gpu.uuid, gpu.index) = (uuid.clone(), index);
        (gpu.memory_total_bytes, gpu.memory_free_bytes) = (Some(16 * GIB), Some(16 * GIB - used));
        self.send(Body::Gpu(gpu));
        for &(pid, bytes) in holders {
            self.send(Body::GpuProcess(Box::new(GpuProcess {
                process: process(pid),
                uuid: uuid.clone(),
                memory_used_bytes: Some(bytes),
                utilization: None,
            })));
        }
    }

    pub(super) fn chains(&self) -> Vec<&Chain> {
        let chains = self.output.iter().filter_map(|event| match &event.body {
            Body::Chain(chain) => Some(&**chain),
            _ => None,
        });
        chains.collect()
    }

    pub(super) fn all_totals(&self) -> Vec<&GpuMemory> {
        let totals = self.output.iter().filter_map(|event| match &event.body {
            Body::GpuMemory(totals) => Some(&**totals),
            _ => None,
        });
        totals.collect()
    }

    /// The latest for device memory.
    pub(super) fn totals(&self, api: Api) -> &GpuMemory {
        let mut totals = self.all_totals().into_iter();
        totals
            .rfind(|it| it.api == api && it.memory == MemoryKind::Device)
            .unwrap()
    }

    /// The driver's.
    pub(super) fn profiles(&self, measure: ProfileType) -> Vec<&Profile> {
        let profiles = self.output.iter().filter_map(|event| match &event.body {
            Body::Profile(it) if it.measure == measure && it.api == Api::Driver => Some(&**it),
            _ => None,
        });
        profiles.collect()
    }
}
