//! The `gpu_memory` and `profile` records.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use gpuwhy_model::{
    Api, Body, GpuMemory, MemoryKind, Partial, Process, Profile, ProfileSample, ProfileType,
};

use super::ledger::{Book, Ledger};
use super::outbox::Outbox;
use super::sites::{OTHER, is_placeholder, placeholder};

/// These keep a record under the 1 MB that Kafka takes by default.
const MOST_STACKS: usize = 200;
const MOST_TEXT: usize = 384 << 10;
/// A frame's keys and punctuation.
const FRAME_TEXT: usize = 48;

pub(super) fn totals(
    process: &Process,
    api: Api,
    book: &Book,
    gpu: Option<Arc<str>>,
    partial: Vec<Partial>,
) -> Box<GpuMemory> {
    Box::new(GpuMemory {
        process: process.clone(),
        api,
        memory: book.pool.memory,
        device: book.pool.device,
        gpu,
        alloc_bytes: book.allocated.bytes,
        alloc_calls: book.allocated.calls,
        free_bytes: book.freed.bytes,
        free_calls: book.freed.calls,
        implicit_free_bytes: book.implicitly_freed.bytes,
        implicit_free_calls: book.implicitly_freed.calls,
        live_bytes: book.live_bytes,
        partial,
    })
}

pub(super) fn profiles(api: Api, ledger: &Ledger, interval: Duration, outbox: &mut Outbox<'_>) {
    for memory in [MemoryKind::Device, MemoryKind::Host] {
        if !ledger.books.iter().any(|book| book.pool.memory == memory) {
            continue;
        }
        for measure in [ProfileType::AllocBytes, ProfileType::LiveBytes] {
            let samples = samples(ledger, memory, measure);
            // An empty profile of live bytes says that the previous one no longer holds.
            if measure == ProfileType::LiveBytes || !samples.is_empty() {
                outbox.send(Body::Profile(Box::new(Profile {
                    process: outbox.process.clone(),
                    measure,
                    api,
                    memory,
                    interval,
                    samples: fold(samples),
                })));
            }
        }
    }
}

/// Over all GPUs, largest first.
fn samples(ledger: &Ledger, memory: MemoryKind, measure: ProfileType) -> Vec<ProfileSample> {
    let mut samples: Vec<ProfileSample> = Vec::new();
    let mut places = HashMap::new();
    for site in ledger.sites.iter() {
        let value = match measure {
            ProfileType::AllocBytes => site.alloc_bytes,
            ProfileType::LiveBytes => site.live_bytes,
        };
        if value == 0 || ledger.books[site.book].pool.memory != memory {
            continue;
        }
        let place = *places.entry(site.stack.clone()).or_insert(samples.len());
        match samples.get_mut(place) {
            Some(sample) => sample.value = sample.value.saturating_add(value),
            None => samples.push(ProfileSample {
                stack: site.stack.clone(),
                value,
            }),
        }
    }
    samples.sort_by_key(|sample| Reverse(sample.value));
    samples
}

/// Sums the tail as one sample, so that the total stays right.
fn fold(mut samples: Vec<ProfileSample>) -> Vec<ProfileSample> {
    let other = placeholder(OTHER);
    let (mut stacks, mut text, mut rest) = (0, 0, 0_u64);
    samples.retain(|sample| {
        stacks += usize::from(!is_placeholder(&sample.stack));
        for frame in sample.stack.iter() {
            let places = frame.file.iter().chain(&frame.module);
            text += FRAME_TEXT + frame.function.len() + places.map(|it| it.len()).sum::<usize>();
        }
        let fits = stacks <= MOST_STACKS && text <= MOST_TEXT;
        let stays = sample.stack != other && (fits || is_placeholder(&sample.stack));
        if !stays {
            rest = rest.saturating_add(sample.value);
        }
        stays
    });
    samples.extend((rest > 0).then_some(ProfileSample {
        stack: other,
        value: rest,
    }));
    samples
}
