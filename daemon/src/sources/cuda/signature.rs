//! From a row of the function table to the probes' cookie, and from their raw words to typed arguments.

use gpuwhy_ebpf::call::{CallEvent, Cookie, Traits};
use gpuwhy_ebpf::ledger::Work;
use gpuwhy_model::{Api, Arguments, CallClass, Handle};

use super::functions::Function;

#[derive(Clone, Copy)]
pub(crate) enum Argument {
    Skip,
    In(Field),
    /// A pointer to where the function puts this.
    Out(Field),
    /// A pointer to where the function puts the width of a row, in second place. The height is fourth.
    Pitch,
    /// A pointer to the properties of an allocation, in third place.
    Location,
    /// A kernel's name, in third place.
    Name,
}

/// The fields of [`Arguments`].
#[derive(Clone, Copy)]
pub(crate) enum Field {
    Bytes,
    Address,
    Allocation,
    Kernel,
    Stream,
    Event,
    Context,
    Device,
    Module,
    Graph,
    GraphExec,
}

impl Function {
    pub(super) fn api(&self) -> Api {
        if self.name().starts_with("cuda") {
            Api::Runtime
        } else {
            Api::Driver
        }
    }

    /// For a probe at the function's first instruction, with no cost filled in.
    pub(super) fn cookie(&self, row: u8, variant: u8) -> Cookie {
        let (traits, work) = match self.class {
            CallClass::Launch => (Traits::LAUNCH, Work::CUDA_LAUNCH),
            CallClass::GraphLaunch => (Traits::LAUNCH.and(Traits::REPORT_SOME), Work::CUDA_LAUNCH),
            CallClass::Wait | CallClass::BlockingCopy => (Traits::WAIT, Work::CUDA_WAIT),
            // To or from pageable memory, even an asynchronous copy waits for the stream.
            CallClass::Copy => (Traits::NONE, Work::CUDA_WAIT),
            CallClass::Poll => (Traits::POLL, Work::CUDA_WAIT),
            CallClass::ModuleLoad => (Traits::REPORT_SOME, Work::CUDA_OTHER),
            CallClass::Alloc => (Traits::REPORT_ALL.and(Traits::ALLOCATES), Work::CUDA_OTHER),
            CallClass::Free | CallClass::Teardown | CallClass::Graph | CallClass::Setup => {
                (Traits::REPORT_ALL, Work::CUDA_OTHER)
            }
        };
        let output = match self.arguments {
            [Argument::Out(_), ..] => Traits::OUTPUT_FIRST,
            [_, Argument::Out(_), ..] => Traits::OUTPUT_SECOND,
            _ => Traits::NONE,
        };
        let detail = match self.arguments {
            [_, Argument::Pitch, ..] => Traits::PITCHED,
            [_, _, Argument::Location, ..] => Traits::LOCATED,
            [_, _, Argument::Name, ..] => Traits::NAMES,
            _ => Traits::NONE,
        };
        let layer = match self.api() {
            Api::Runtime => Traits::RUNTIME,
            Api::Driver => Traits::NONE,
        };
        Cookie {
            function: row,
            variant,
            traits: traits.and(output).and(detail).and(layer),
            work: work.0 as u8,
            depth: 0,
            cost: 0,
        }
    }

    /// The kernel among a launch's first arguments.
    pub(super) fn kernel(&self, words: [u64; 2]) -> Option<Handle> {
        let mut arguments = self.arguments.iter().zip(words);
        arguments.find_map(|(argument, word)| {
            matches!(argument, Argument::In(Field::Kernel)).then_some(Handle(word))
        })
    }

    pub(super) fn decode(&self, event: &CallEvent) -> Arguments {
        let mut typed = Arguments::default();
        for (argument, word) in self.arguments.iter().zip(event.call.arguments) {
            let (field, value) = match *argument {
                Argument::In(field) => (field, word),
                Argument::Out(field) if event.output != 0 => (field, event.output),
                Argument::Pitch if event.detail != 0 => (
                    Field::Bytes,
                    event.detail.saturating_mul(event.call.arguments[3]),
                ),
                _ => continue,
            };
            let handle = Some(Handle(value));
            match field {
                Field::Bytes => typed.bytes = Some(value),
                Field::Address => typed.address = handle,
                Field::Allocation => typed.allocation = handle,
                Field::Kernel => typed.kernel = handle,
                Field::Stream => typed.stream = handle,
                Field::Event => typed.event = handle,
                Field::Context => typed.context = handle,
                Field::Device => typed.device = Some(value as u32),
                Field::Module => typed.module = handle,
                Field::Graph => typed.graph = handle,
                Field::GraphExec => typed.graph_exec = handle,
            }
        }
        typed
    }
}
