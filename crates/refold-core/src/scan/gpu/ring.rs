//! The device's kernels and buffers, and each thing that is done to a buffer.

use std::fmt::Display;
use std::io;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use wgpu::{
    BufferUsages as Usage, BufferUses, CommandEncoder, MapMode, SubmissionIndex, WriteOnly,
};

use super::read::read;
use crate::chunk::{Chunk, Chunker, M};
use crate::scan::device::Stretch;

/// One is being read into, one is in transfer, and one is with the kernels.
pub(super) const SLOTS: usize = 3;
pub(super) const KERNELS: [&str; 3] = ["mark", "choose", "hash"];

// The shaders have these too.
const HEADER: usize = 256;
const TILE: usize = 8 << 10;
const SEGMENTS: usize = 256;

/// A workgroup for each is far below the 65,535 that every adapter allows.
const MOST_CHUNKS: usize = 4096;
// The sizes of the shaders' `Chunk`, and of what precedes those in `Found`.
const RECORD: usize = Chunk::ENCODED_LEN + 4;
const FOUND_HEADER: usize = 8;
const PATIENCE: Duration = Duration::from_secs(120);

/// One buffer of a file.
#[derive(Clone, Copy)]
pub(super) struct Load {
    pub slot: usize,
    pub offset: u64,
    pub len: usize,
    /// Where the next one starts, unless this is the last.
    pub next: Option<u64>,
}

struct Slot {
    /// It is mapped, except from a transfer's submission until its end.
    staging: wgpu::Buffer,
    input: wgpu::Buffer,
    bindings: wgpu::BindGroup,
    readback: wgpu::Buffer,
    /// What is in `staging`, for a caller that wants it. That memory must not be read.
    bytes: Vec<u8>,
}

pub(super) struct Ring {
    device: wgpu::Device,
    queue: wgpu::Queue,
    kernels: [wgpu::ComputePipeline; 3],
    slots: [Slot; SLOTS],
    found: wgpu::Buffer,
    capacity: usize,
    /// The first error of the device, after which nothing that it gives counts.
    fault: Arc<OnceLock<String>>,
}

fn failed(cause: impl Display) -> io::Error {
    io::Error::other(format!("the GPU failed: {cause}"))
}

impl Ring {
    pub fn new(adapter: &wgpu::Adapter, wanted: usize) -> io::Result<Self> {
        // An adapter is refused here unless it has WebGPU's portable limits, which the kernels'
        // workgroups keep to. wgpu holds every buffer and dispatch against them.
        let (device, queue) = pollster::block_on(adapter.request_device(&Default::default()))
            .map_err(io::Error::other)?;
        let fault = Arc::new(OnceLock::new());
        let (on_error, on_loss) = (fault.clone(), fault.clone());
        device.on_uncaptured_error(Arc::new(move |error| _ = on_error.set(error.to_string())));
        device.set_device_lost_callback(move |_, message| _ = on_loss.set(message));

        let longest = Chunker::new(Chunker::AVERAGE).longest();
        let most = device.limits().max_storage_buffer_binding_size as usize / 2;
        let capacity = wanted.clamp(2 * longest, most).next_multiple_of(TILE);
        let buffer = |size: usize, usage: Usage| {
            let mapped_at_creation = usage.contains(Usage::MAP_WRITE);
            let size = size as u64;
            device.create_buffer(&wgpu::BufferDescriptor {
                label: None,
                size,
                usage,
                mapped_at_creation,
            })
        };
        let marks = buffer(capacity / 2, Usage::STORAGE);
        let found_size = FOUND_HEADER + MOST_CHUNKS * RECORD;
        let found = buffer(found_size, Usage::STORAGE | Usage::COPY_SRC);
        let layout = layout(&device);
        let slots = std::array::from_fn(|_| {
            // The kernels read one word past the last byte.
            let input = buffer(HEADER + capacity + 4, Usage::STORAGE | Usage::COPY_DST);
            let entries = [(0, &input), (1, &marks), (2, &found)].map(|(binding, buffer)| {
                wgpu::BindGroupEntry { binding, resource: buffer.as_entire_binding() }
            });
            let bound =
                wgpu::BindGroupDescriptor { label: None, layout: &layout, entries: &entries };
            Slot {
                staging: buffer(HEADER + capacity, Usage::MAP_WRITE | Usage::COPY_SRC),
                bindings: device.create_bind_group(&bound),
                input,
                readback: buffer(found_size, Usage::MAP_READ | Usage::COPY_DST),
                bytes: Vec::new(),
            }
        });
        let kernels = kernels(&device, &layout, longest);
        let ring = Self { device, queue, kernels, slots, found, capacity, fault };
        ring.check().map(|()| ring)
    }

    pub fn check(&self) -> io::Result<()> {
        self.fault.get().map_or(Ok(()), |fault| Err(failed(fault)))
    }

    /// Reads the stretch from `offset` on into a slot whose last transfer has ended.
    pub fn fill(
        &mut self,
        slot: usize,
        stretch: &Stretch,
        offset: u64,
        threads: usize,
    ) -> io::Result<Load> {
        let [min, max, near, threshold] = stretch.chunker.rule();
        let longest = stretch.chunker.longest();
        let capacity = self.capacity.min((MOST_CHUNKS - 1) * min as usize).min(SEGMENTS * longest);
        let (step, left) = (capacity - longest, stretch.range.end - offset);
        let wanted = left.min(capacity as u64) as usize;

        let Slot { staging, bytes, .. } = &mut self.slots[slot];
        let mut view = staging.get_mapped_range_mut(..).map_err(failed)?;
        let len = if stretch.wants_bytes {
            bytes.resize(bytes.len().max(wanted), 0);
            let len =
                read(stretch.file, offset, WriteOnly::from_mut(&mut bytes[..wanted]), threads)?;
            view.slice(HEADER..HEADER + len).copy_from_slice(&bytes[..len]);
            len
        } else {
            read(stretch.file, offset, view.slice(HEADER..HEADER + wanted), threads)?
        };
        let (is_first, is_last) =
            (offset == stretch.range.start, len < capacity || left == len as u64);
        let header =
            [len as u32, is_first.into(), is_last.into(), step as u32, min, max, near, threshold];
        view.slice(..size_of_val(&header))
            .copy_from_slice(header.map(u32::to_le_bytes).as_flattened());
        drop(view);
        staging.unmap();
        Ok(Load { slot, offset, len, next: (!is_last).then_some(offset + step as u64) })
    }

    pub fn bytes(&self, slot: usize) -> &[u8] {
        &self.slots[slot].bytes
    }

    pub fn encoder(&self) -> CommandEncoder {
        self.device.create_command_encoder(&Default::default())
    }

    /// Puts the barriers for both at the start, so that none parts a transfer from the kernels
    /// that follow it, and the device may run them side by side.
    pub fn prepare(&self, encoder: &mut CommandEncoder, sent: Load, computed: Load) {
        let uses = [(sent, BufferUses::COPY_DST), (computed, BufferUses::STORAGE_READ_ONLY)];
        let buffers = uses.into_iter().map(|(load, state)| wgpu::BufferTransition {
            buffer: &self.slots[load.slot].input,
            state,
        });
        encoder.transition_resources(buffers, std::iter::empty());
    }

    pub fn transfer(&self, encoder: &mut CommandEncoder, load: Load) {
        let Slot { staging, input, .. } = &self.slots[load.slot];
        encoder.copy_buffer_to_buffer(
            staging,
            0,
            input,
            0,
            (HEADER + load.len.next_multiple_of(4)) as u64,
        );
    }

    /// Makes the slot ready for another `fill`, once what is encoded has run.
    pub fn release(&self, encoder: &CommandEncoder, load: Load) {
        encoder.map_buffer_on_submit(&self.slots[load.slot].staging, MapMode::Write, .., |_| {});
    }

    pub fn dispatch(
        &self,
        encoder: &mut CommandEncoder,
        kernel: usize,
        load: Load,
        chunker: Chunker,
    ) {
        let most_chunks = load.len / chunker.rule()[0] as usize + 1;
        let mut pass = encoder.begin_compute_pass(&Default::default());
        pass.set_pipeline(&self.kernels[kernel]);
        pass.set_bind_group(0, &self.slots[load.slot].bindings, &[]);
        pass.dispatch_workgroups([load.len.div_ceil(TILE), 1, most_chunks][kernel] as u32, 1, 1);
    }

    pub fn send_back(&self, encoder: &mut CommandEncoder, load: Load) {
        let readback = &self.slots[load.slot].readback;
        encoder.copy_buffer_to_buffer(&self.found, 0, readback, 0, None);
        encoder.map_buffer_on_submit(readback, MapMode::Read, .., |_| {});
    }

    pub fn submit(&self, encoder: CommandEncoder) -> io::Result<SubmissionIndex> {
        let submission = self.queue.submit([encoder.finish()]);
        self.check()?;
        submission.ok_or_else(|| failed("it takes no more work"))
    }

    /// For all submissions, if none is named.
    pub fn wait(&self, submission_index: Option<SubmissionIndex>) -> io::Result<()> {
        self.check()?;
        let wait = wgpu::PollType::Wait { submission_index, timeout: Some(PATIENCE) };
        if let Err(error) = self.device.poll(wait) {
            _ = self.fault.set(error.to_string());
        }
        self.check()
    }

    /// The chunks that were sent back, each with its start in the buffer.
    pub fn collect(&self, load: Load) -> io::Result<Vec<(usize, Chunk)>> {
        let readback = &self.slots[load.slot].readback;
        let view = readback.get_mapped_range(..).map_err(failed)?;
        let number = |bytes: &[u8]| u32::from_le_bytes(std::array::from_fn(|i| bytes[i])) as usize;
        let chunks = (view[FOUND_HEADER..].chunks_exact(RECORD).take(number(&view)))
            .map(|record| {
                let (chunk, start) = record.split_at(Chunk::ENCODED_LEN);
                Ok((number(start), Chunk::decode(chunk).map_err(failed)?[0]))
            })
            .collect();
        drop(view);
        readback.unmap();
        chunks
    }
}

fn layout(device: &wgpu::Device) -> wgpu::BindGroupLayout {
    let entries = [0, 1, 2].map(|binding| wgpu::BindGroupLayoutEntry {
        binding,
        visibility: wgpu::ShaderStages::COMPUTE,
        ty: wgpu::BindingType::Buffer {
            ty: wgpu::BufferBindingType::Storage { read_only: binding == 0 },
            has_dynamic_offset: false,
            min_binding_size: None,
        },
        count: None,
    });
    device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor {
        label: None,
        entries: &entries,
    })
}

fn kernels(
    device: &wgpu::Device,
    layout: &wgpu::BindGroupLayout,
    longest: usize,
) -> [wgpu::ComputePipeline; 3] {
    let source = format!(
        "const HEADER = {HEADER}u; const TILE = {TILE}u; const SEGMENTS = {SEGMENTS}u;
         const LONGEST = {longest}u; const M = {M}u; const OLDEST = {}u; {}{}{}{}",
        M.wrapping_pow(8),
        include_str!("shared.wgsl"),
        include_str!("mark.wgsl"),
        include_str!("choose.wgsl"),
        include_str!("hash.wgsl"),
    );
    let source = wgpu::ShaderSource::Wgsl(source.into());
    let module = device.create_shader_module(wgpu::ShaderModuleDescriptor { label: None, source });
    let layout = device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
        bind_group_layouts: &[Some(layout)],
        ..Default::default()
    });
    KERNELS.map(|name| {
        device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label: Some(name),
            layout: Some(&layout),
            module: &module,
            entry_point: Some(name),
            compilation_options: wgpu::PipelineCompilationOptions {
                zero_initialize_workgroup_memory: false,
                ..Default::default()
            },
            cache: None,
        })
    })
}
