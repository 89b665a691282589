//! Compiles `frames/*.yaml` into one index, so that a mistake there fails the build and a run parses nothing.

#[allow(dead_code)]
#[path = "src/knowledge"]
mod knowledge {
    pub mod index;
    pub mod pattern;
    pub mod role;
}

use std::{env, fs, path::Path};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=frames");
    let mut paths = fs::read_dir("frames")?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "yaml"));
    paths.sort();
    let mut lines = Vec::new();
    for path in paths {
        let compiled = knowledge::index::lines(&fs::read_to_string(&path)?);
        lines.extend(compiled.map_err(|why| format!("{}: {why}", path.display()))?);
    }
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("frames.index"), knowledge::index::join(lines))?)
}
