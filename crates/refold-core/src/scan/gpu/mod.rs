//! Cuts and hashes on a GPU, through wgpu. The processor only reads.
//!
//! A file goes through in buffers that overlap by the longest chunk, so every chunk lies whole in
//! one of them. Three kernels run on each: `mark`, `choose` and `hash`. All that comes back is the
//! list of chunks, and no kernel waits for the host.
//!
//! Cost: three buffers on the host and three on the device, whatever the size of the file.

mod pipeline;
mod read;
mod ring;
mod stages;

use std::io::Write;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};

pub use stages::Stage;

use self::pipeline::Pipeline;
use self::ring::Ring;
use super::device::{Cuts, Device, Stretch};
use crate::chunk::{Chunk, Chunker};
use crate::{Error, Result};

pub struct Gpu {
    about: wgpu::AdapterInfo,
    ring: Mutex<Ring>,
    scanned: AtomicU64,
}

/// A process may outlive a failure to open the device, or its loss.
pub(super) fn shared() -> Result<&'static dyn Device> {
    static SHARED: OnceLock<Gpu> = OnceLock::new();
    let Some(gpu) = SHARED.get() else {
        return Gpu::open(Gpu::BUFFER).map(|gpu| SHARED.get_or_init(|| gpu) as _);
    };
    if let Ok(mut ring) = gpu.ring.try_lock()
        && ring.check().is_err()
        && let Ok(fresh) = Gpu::open(Gpu::BUFFER)?.ring.into_inner()
    {
        *ring = fresh;
    }
    Ok(gpu)
}

impl Gpu {
    /// Its transfer takes far longer than submitting it does.
    pub const BUFFER: usize = 32 << 20;

    /// The fastest adapter, with buffers of up to `buffer` bytes.
    pub fn open(buffer: usize) -> Result<Self> {
        let mut wanted = wgpu::InstanceDescriptor::new_without_display_handle();
        wanted.flags = wgpu::InstanceFlags::empty();
        let options = wgpu::RequestAdapterOptions {
            power_preference: wgpu::PowerPreference::HighPerformance,
            ..Default::default()
        };
        let adapter = pollster::block_on(wgpu::Instance::new(wanted).request_adapter(&options))
            .map_err(|_| Error::Invalid("no GPU with a Vulkan or Metal driver was found".into()))?;
        let about = adapter.get_info();
        let name = about.name.clone();
        let opened = Ring::new(&adapter, buffer)
            .map(|ring| Self { about, ring: Mutex::new(ring), scanned: AtomicU64::new(0) })
            .and_then(Self::tried);
        opened.map_err(|error| Error::Invalid(format!("{name} is not usable: {error}")))
    }

    /// A snapshot stores chunks under the device's hashes, so a driver has to earn that trust.
    fn tried(self) -> std::io::Result<Self> {
        let mut sample = vec![0; 500_000];
        blake3::Hasher::new().finalize_xof().fill(&mut sample[..200_000]);
        let mut file = tempfile::tempfile()?;
        file.write_all(&sample)?;
        let (chunker, range) = (Chunker::new(Chunker::AVERAGE), 0..sample.len() as u64);
        let mut chunks = Vec::new();
        if let Some(mut cuts) =
            self.cuts(Stretch { file: &file, range, chunker, wants_bytes: false }, 1)
        {
            while let Some((chunk, _)) = cuts.next(None)? {
                chunks.push(chunk);
            }
        }
        if !chunker.split(&sample).map(Chunk::of).eq(chunks) {
            return Err(std::io::Error::other("its chunks differ from the processor's"));
        }
        self.scanned.store(0, Relaxed);
        Ok(self)
    }
}

impl Device for Gpu {
    fn name(&self) -> &str {
        &self.about.name
    }

    fn is_software(&self) -> bool {
        self.about.device_type == wgpu::DeviceType::Cpu
    }

    fn scanned(&self) -> u64 {
        self.scanned.load(Relaxed)
    }

    fn cuts<'a>(&'a self, stretch: Stretch<'a>, threads: usize) -> Option<Box<dyn Cuts + 'a>> {
        Some(Box::new(Pipeline::new(self.ring.try_lock().ok()?, stretch, threads, &self.scanned)))
    }
}
