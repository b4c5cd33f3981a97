fn main() {
    if std::env::var("TARGET").is_ok_and(|target| target == "x86_64-unknown-linux-gnu") {
        // The runtime must start before any other code of the program has had an effect.
        println!("cargo::rustc-link-arg-cdylib=-Wl,-z,initfirst");
    }
}
