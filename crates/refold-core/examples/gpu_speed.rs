//! Times the GPU's stages, and whole scans on it and on the processor, on the file given.
//! Prints the adapter, and then `name<TAB>seconds` lines for `benchmarks/gpu.py`.

use std::fs::File;
use std::time::Instant;

use refold_core::chunk::Chunker;
use refold_core::scan::gpu::Gpu;
use refold_core::scan::{Device, Means, Stretch, scan};

const ROUNDS: usize = 5;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let file = File::open(std::env::args().nth(1).ok_or("usage: gpu_speed FILE")?)?;
    let (size, chunker) = (file.metadata()?.len(), Chunker::new(Chunker::AVERAGE));
    let cores = std::thread::available_parallelism()?.get();
    let start = Instant::now();
    let Ok(mut gpu) = Gpu::open(Gpu::BUFFER).inspect_err(|error| eprintln!("{error}")) else {
        println!("none\t");
        return Ok(());
    };
    println!("{}\t{}", if gpu.is_software() { "software" } else { "hardware" }, gpu.name());
    println!("open\t{}", start.elapsed().as_secs_f64());

    let expected = scan(&file, size, chunker, &[], cores)?;
    let stretch = Stretch { file: &file, range: 0..size, chunker, wants_bytes: false };
    for _ in 0..ROUNDS {
        for (name, time) in gpu.time_stages(&stretch, cores)? {
            println!("{name}\t{}", time.as_secs_f64());
        }
        for (name, device) in [("cpu", None), ("gpu", Some(&gpu as &dyn Device))] {
            let start = Instant::now();
            let chunks =
                scan(&file, size, chunker, &[], Means { threads: cores, device, follower: None })?;
            let seconds = start.elapsed().as_secs_f64();
            assert!(chunks == expected, "the {name} gave other chunks");
            println!("{name}\t{seconds}");
        }
    }
    Ok(())
}
