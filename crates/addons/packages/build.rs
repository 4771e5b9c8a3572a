//! Lets a static build start programs with `posix_spawn`.
//!
//! The standard library refers weakly to the function that sets a child's folder, so a static link
//! leaves it out. Every run of a template would then fork the whole service.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let has = |name, word| std::env::var(name).is_ok_and(|value| value.contains(word));
    if has("CARGO_CFG_TARGET_OS", "linux") && has("CARGO_CFG_TARGET_FEATURE", "crt-static") {
        println!("cargo::rustc-link-arg-bins=-Wl,--undefined=posix_spawn_file_actions_addchdir_np");
    }
}
