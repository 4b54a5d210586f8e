//! Generates the gRPC code, if the feature `transport` asks for it.

#![allow(
    clippy::print_stdout,
    reason = "a build script talks to Cargo that way"
)]

#[cfg(feature = "transport")]
mod generate;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=deckhand");
    #[cfg(feature = "transport")]
    generate::generate()?;
    Ok(())
}
