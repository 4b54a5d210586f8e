//! Deckhand's gRPC contracts, and what both ends of a connection share: addresses, tokens, TLS,
//! error reasons, key names, archives and trace propagation.

pub mod address;
pub mod archive;
pub mod auth;
pub mod daemon;
pub mod dial;
pub mod flags;
pub mod keys;
pub mod listen;
pub mod reason;
pub mod telemetry;

/// The generated messages, clients and servers of `deckhand.v1`.
#[allow(
    clippy::allow_attributes_without_reason,
    clippy::large_enum_variant,
    reason = "generated code"
)]
pub mod v1 {
    tonic::include_proto!("deckhand.v1");
}

/// The largest gRPC message that either end takes.
pub const MAX_MESSAGE_BYTES: usize = 16 << 20;

/// The most text that one `SendKeys` types.
pub const MAX_KEYSTROKE_BYTES: usize = 1 << 20;

/// The most output that one `ReadOutput` can be asked for.
pub const MAX_READ_BYTES: usize = 1 << 20;

/// Whether an environment variable is Deckhand's own or a provider's key, and so no business of a shell.
pub fn is_private_variable(name: &str) -> bool {
    name.starts_with("DECKHAND_") || name.starts_with("OTEL_") || name.ends_with("_API_KEY")
}
