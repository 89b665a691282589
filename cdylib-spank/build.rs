//! Generates bindings from the `spank.h` of the Slurm release that the plugin is for.

use std::env;
use std::path::PathBuf;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-env-changed=SLURM_INCLUDE_DIR");
    // Slurm unloads plugins while one of its threads can still be in the gate.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    bindgen::builder()
        .header_contents("plugin.h", "#include <stdint.h>\n#include <slurm/spank.h>")
        .clang_args(env::var("SLURM_INCLUDE_DIR").map(|dir| format!("-I{dir}")))
        // A cross linker such as Zig hides the system's headers.
        .clang_arg("-idirafter/usr/include")
        .allowlist_function("spank_(context|get_item|getenv|option_register)|slurm_(info|error)")
        .allowlist_var("SLURM_VERSION_NUMBER")
        .prepend_enum_name(false)
        .generate_comments(false)
        .parse_callbacks(Box::new(bindgen::CargoCallbacks::new().rerun_on_header_files(false)))
        .generate()
        .map_err(|error| format!("{error}. Install Slurm's headers (libslurm-dev), or set SLURM_INCLUDE_DIR"))?
        .write_to_file(PathBuf::from(env::var("OUT_DIR")?).join("spank.rs"))?;
    Ok(())
}
