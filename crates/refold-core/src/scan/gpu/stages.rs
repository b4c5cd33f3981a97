//! Times the pipeline's stages one at a time, for the benchmark.

use std::io;
use std::time::{Duration, Instant};

use super::Gpu;
use super::ring::KERNELS;
use crate::scan::device::Stretch;

/// A transfer is repeated, so that its submission's latency is not taken for its rate.
const TRANSFERS: u32 = 8;

pub type Stage = (&'static str, Duration);

impl Gpu {
    /// What each takes over the whole stretch, when nothing overlaps.
    pub fn time_stages(&mut self, stretch: &Stretch, threads: usize) -> io::Result<[Stage; 6]> {
        let ring = self.ring.get_mut().expect("no scan has panicked");
        let [mark, choose, hash] = KERNELS;
        let names = ["read", "transfer", mark, choose, hash, "collect"];
        let mut stages = names.map(|name| (name, Duration::ZERO));
        let (mut unread, mut clock) = (Some(stretch.range.start), Instant::now());
        let mut lap = |stage: usize| {
            stages[stage].1 += std::mem::replace(&mut clock, Instant::now()).elapsed();
        };
        while let Some(offset) = unread {
            let load = ring.fill(0, stretch, offset, threads)?;
            lap(0);
            let run = |encode: &dyn Fn(&mut wgpu::CommandEncoder)| {
                let mut encoder = ring.encoder();
                encode(&mut encoder);
                ring.wait(Some(ring.submit(encoder)?))
            };
            run(&|encoder| {
                (0..TRANSFERS).for_each(|_| ring.transfer(encoder, load));
                ring.release(encoder, load);
            })?;
            lap(1);
            for kernel in 0..KERNELS.len() {
                run(&|encoder| ring.dispatch(encoder, kernel, load, stretch.chunker))?;
                lap(2 + kernel);
            }
            run(&|encoder| ring.send_back(encoder, load))?;
            ring.collect(load)?;
            lap(5);
            unread = load.next;
        }
        stages[1].1 /= TRANSFERS;
        Ok(stages)
    }
}
