//! Compiles `legacy.proto`, with no need for protoc.

use std::{error::Error, fs, path::PathBuf};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=legacy.proto");
    let mut compiler = protox::Compiler::new(["."])?;
    compiler.include_imports(true).open_file("legacy.proto")?;

    #[expect(clippy::disallowed_methods, reason = "cargo speaks to a build script this way")]
    let out = PathBuf::from(std::env::var("OUT_DIR")?);
    Ok(fs::write(out.join("legacy.bin"), compiler.encode_file_descriptor_set())?)
}
