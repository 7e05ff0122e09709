//! Compiles `proto/`, with no need for protoc.

use std::{error::Error, fs, path::PathBuf};

const FILES: [&str; 10] = [
    "agent", "approval", "audit", "channel", "event", "identity", "job", "resource", "task",
    "vault",
];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    let mut compiler = protox::Compiler::new(["proto"])?;
    // Reflection serves the comments too.
    compiler.include_source_info(true).include_imports(true);
    compiler.open_files(FILES.map(|file| format!("dispatchd/v1/{file}.proto")))?;

    #[expect(clippy::disallowed_methods, reason = "cargo speaks to a build script this way")]
    let out = PathBuf::from(std::env::var("OUT_DIR")?);
    fs::write(out.join("descriptors.bin"), compiler.encode_file_descriptor_set())?;

    let mut messages = tonic_prost_build::Config::new();
    messages.enable_type_names().btree_map(["."]).skip_debug([
        ".dispatchd.v1.CreateTokenResponse",
        ".dispatchd.v1.LinkCode",
        ".dispatchd.v1.ResolveSecretsResponse",
        ".dispatchd.v1.SetSecretRequest",
    ]);
    tonic_prost_build::configure()
        .build_transport(false)
        .compile_fds_with_config(compiler.file_descriptor_set(), messages)?;
    Ok(())
}
