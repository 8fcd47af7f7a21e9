//! Makes the core's source use `src/primitives.rs` from this folder.

fn main() {
    println!("cargo::rustc-cfg=loom_model");
    println!("cargo::rerun-if-changed=build.rs");
}
