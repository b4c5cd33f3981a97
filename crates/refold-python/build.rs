//! Builds the runtime of `refold exec`, which is a library of its own, for `exec.rs` to embed.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

const TARGET: &str = "x86_64-unknown-linux-gnu";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=../refold-threads");
    println!("cargo::rerun-if-changed=../../Cargo.lock");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    if env::var("TARGET")? != TARGET {
        return Ok(fs::write(out.join("runtime.so"), b"")?);
    }
    // The outer build holds a lock on its own folder. One beside it serves every profile.
    let folder = out.ancestors().nth(4).ok_or("OUT_DIR is too shallow")?.join("runtime");
    let status = Command::new(env::var("CARGO")?)
        .args(["build", "--locked", "--package", "refold-threads", "--profile", "threads"])
        .args(["--target", TARGET, "--target-dir"])
        .arg(&folder)
        .env_remove("CARGO_ENCODED_RUSTFLAGS")
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status()?;
    if !status.success() {
        return Err("the runtime did not build".into());
    }
    fs::copy(folder.join(TARGET).join("threads/librefold_threads.so"), out.join("runtime.so"))?;
    Ok(())
}
