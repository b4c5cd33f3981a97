//! Times the search for cuts beside the `fastcdc` crate, and whole scans, on the file given.
//! Prints `name<TAB>seconds` lines for `benchmarks/scan.py`.

use std::fs::File;
use std::hint::black_box;
use std::time::Instant;

use refold_core::chunk::{Chunker, Isa};
use refold_core::scan::scan;

fn report<T>(name: &str, mut work: impl FnMut() -> T) {
    let timed = |_| {
        let start = Instant::now();
        black_box(work());
        start.elapsed()
    };
    let mut times: Vec<_> = (0..7).map(timed).collect();
    times.sort();
    println!("{name}\t{}", times[times.len() / 2].as_secs_f64());
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, path, edited] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: scan_speed FILE EDITED_FILE".into());
    };
    let (data, chunker) = (std::fs::read(path)?, Chunker::new(Chunker::AVERAGE));
    report("fastcdc", || {
        fastcdc::v2020::FastCDC::new(&data, 16 << 10, 64 << 10, 256 << 10).count()
    });
    for isa in Isa::available() {
        report(&format!("cuts {}", isa.name()), || chunker.using(isa).split(&data).count());
    }

    let (file, edited) = (File::open(path)?, File::open(edited)?);
    let (size, edited_size) = (file.metadata()?.len(), edited.metadata()?.len());
    let cores = std::thread::available_parallelism()?.get();
    let earlier = scan(&file, size, chunker, &[], cores)?;
    report("one thread", || scan(&file, size, chunker, &[], 1));
    report("two threads", || scan(&file, size, chunker, &[], 2));
    report("first scan", || scan(&file, size, chunker, &[], cores));
    report("rescan", || scan(&edited, edited_size, chunker, &earlier, cores));
    Ok(())
}
