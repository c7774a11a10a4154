//! `cuda_call` records, from the ring of single calls.

use std::collections::BTreeMap;
use std::time::Duration;

use bytemuck::try_pod_read_unaligned;
use gpuwhy_ebpf::call::{CallEvent, KernelName, is_error};
use gpuwhy_model::{Body, CallClass, CallReason, CudaCall, Handle, Mono, Pid, Process, Stack, Tid};

use super::Probed;
use super::functions::Row;
use crate::kernel::Ring;
use crate::tracer::{Output, Processes};

pub(super) fn read(
    ring: &mut Ring,
    probed: &mut BTreeMap<Pid, Probed>,
    processes: &Processes,
    slow_call: Duration,
    output: &mut Output,
) {
    ring.each(|bytes| {
        if let Ok(event) = try_pod_read_unaligned::<CallEvent>(bytes)
            && let Some((probed, watched)) = probed
                .get_mut(&Pid(event.pid))
                .zip(processes.get(Pid(event.pid)))
            && let Some(call) = record(&event, &watched.process, probed, slow_call)
        {
            output.push((Mono(event.returned), Body::CudaCall(call.into())));
        } else if let Ok(named) = try_pod_read_unaligned::<KernelName>(bytes)
            && let Some(probed) = probed.get_mut(&Pid(named.pid as u32))
        {
            // It has no time, and a name is no use to a program that is about to be replaced.
            probed.catch_up(Mono::MAX);
            probed.kernels.name(Handle(named.handle), &named.name);
        }
    });
    probed.values_mut().for_each(|it| it.catch_up(Mono::MAX));
}

fn record(
    event: &CallEvent,
    process: &Process,
    probed: &mut Probed,
    slow_call: Duration,
) -> Option<CudaCall> {
    probed.catch_up(Mono(event.returned));
    let (cookie, tid) = (event.call.cookie, Tid(event.tid));
    let function = Row::new(cookie.function.into())?.function();
    let (arguments, duration) = (
        function.decode(event),
        Mono(event.returned) - Mono(event.call.started),
    );
    let is_memory = function.class.is_memory();
    let place = is_memory.then(|| probed.contexts.place(function, &arguments, event));
    if event.result == 0 && matches!(function.class, CallClass::Setup | CallClass::Teardown) {
        probed.contexts.follow(tid, function.name(), &arguments);
        if let Some((kernel, of)) = arguments.kernel.zip(arguments.module) {
            probed.kernels.alias(kernel, of);
        }
    }
    let reason = match function.class {
        _ if is_error(cookie.traits, event.result) => CallReason::Failed,
        _ if is_memory => CallReason::Memory,
        CallClass::Graph | CallClass::GraphLaunch => CallReason::Graph,
        CallClass::ModuleLoad if duration < slow_call => CallReason::Module,
        CallClass::Setup if duration < slow_call => return None,
        _ => CallReason::Slow,
    };
    Some(CudaCall {
        process: process.clone(),
        tid,
        api: function.api(),
        function: function.name().into(),
        class: function.class,
        reason,
        duration,
        result: event.result,
        arguments,
        nested: event.nested != 0,
        place,
        kernel_name: arguments.kernel.and_then(|it| probed.kernels.get(it)),
        stack: match &probed.stacks {
            Some(stacks) if event.has_stack != 0 => {
                stacks.claim(tid, Mono(event.returned), arguments.kernel)
            }
            _ => Stack::default(),
        },
    })
}
