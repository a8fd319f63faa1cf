const ROOT: &str = "../../proto";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed={ROOT}");
    let definitions = protox::compile(["fanwire/v1/publish.proto"], [ROOT])?;
    Ok(tonic_prost_build::configure().bytes(".").compile_fds(definitions)?)
}
