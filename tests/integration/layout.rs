//! The crates point one way.

use serde_json::Value;

/// A crate may use only those in earlier rows.
const ROWS: [&[&str]; 11] = [
    &["domain"],
    &["script"],
    &["a2a", "bus", "net", "store", "telemetry", "turn", "workspace"],
    &["identity", "models", "peers", "sandbox", "vault"],
    &["actions", "oauth"],
    &["agents"],
    &["channels"],
    &["admin"],
    &["control", "gateway"],
    &["console"],
    &["dispatchd"],
];

/// These only decide, and so can be tested with no clock, socket or database.
const PURE: [&str; 3] = ["domain", "turn", "a2a"];

fn row(package: &str) -> usize {
    let folder = package.trim_start_matches("dispatchd-");
    ROWS.iter()
        .position(|row| row.contains(&folder))
        .unwrap_or_else(|| panic!("give {package} a row"))
}

#[test]
fn crates_point_one_way() {
    let mut cargo = std::process::Command::new(env!("CARGO"));
    let output = cargo
        .args(["metadata", "--no-deps", "--offline", "--format-version=1"])
        .current_dir(crate::support::repository())
        .output();
    let metadata: Value = serde_json::from_slice(&output.unwrap().stdout).unwrap();
    let packages = metadata["packages"].as_array().unwrap();
    assert_eq!(packages.len(), ROWS.concat().len());

    for package in packages {
        let name = package["name"].as_str().unwrap();
        let folder = name.trim_start_matches("dispatchd-");
        assert!(
            package["manifest_path"]
                .as_str()
                .unwrap()
                .ends_with(&format!("services/{folder}/Cargo.toml"))
        );
        for used in package["dependencies"]
            .as_array()
            .unwrap()
            .iter()
            .map(|used| used["name"].as_str().unwrap())
        {
            assert!(
                !used.starts_with("dispatchd") || row(used) < row(name),
                "{name} must not use {used}"
            );
            let does_io = ["actix", "async-nats", "reqwest", "sqlx", "tokio"]
                .iter()
                .any(|io| used.starts_with(io));
            assert!(!(does_io && PURE.contains(&folder)), "{name} must not use {used}");
        }
    }
}
