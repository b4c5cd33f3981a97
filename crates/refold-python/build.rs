//! Builds the runtime of `refold exec`, which is a library of its own, for `exec.rs` to embed.
//! It also names the core's sources, by which the cache tells one build of refold from another.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

const TARGET: &str = "x86_64-unknown-linux-gnu";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=../refold-threads");
    let mut hash = 0xcbf2_9ce4_8422_2325;
    for path in ["src", "../refold-core/src", "../refold-threads/src", "../../Cargo.lock"] {
        println!("cargo::rerun-if-changed={path}");
        hash = with_files(hash, Path::new(path))?;
    }
    println!("cargo::rustc-env=REFOLD_SOURCES={hash:016x}");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    if env::var("TARGET")? != TARGET {
        return Ok(fs::write(out.join("runtime.so"), b"")?);
    }
    // The outer build holds a lock on its own folder. One beside it serves every profile.
    let folder = out.ancestors().nth(4).ok_or("OUT_DIR is too shallow")?.join("runtime");
    let profile = if env::var("PROFILE")? == "release" { "threads" } else { "threads-quick" };
    let status = Command::new(env::var("CARGO")?)
        .args(["build", "--locked", "--package", "refold-threads", "--profile", profile])
        .args(["--target", TARGET, "--target-dir"])
        .arg(&folder)
        .env_remove("CARGO_ENCODED_RUSTFLAGS")
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status()?;
    if !status.success() {
        return Err("the runtime did not build".into());
    }
    let built = folder.join(TARGET).join(profile).join("librefold_threads.so");
    fs::copy(built, out.join("runtime.so"))?;
    Ok(())
}

/// Goes on with the FNV-1a `hash` over the file at `path`, or over all those below it.
fn with_files(hash: u64, path: &Path) -> io::Result<u64> {
    if !path.is_dir() {
        let step = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        return Ok(fs::read(path)?.into_iter().fold(hash, step));
    }
    let entries = fs::read_dir(path)?.map(|entry| Ok(entry?.path()));
    let mut paths = entries.collect::<io::Result<Vec<_>>>()?;
    paths.sort();
    paths.iter().try_fold(hash, |hash, path| with_files(hash, path))
}
