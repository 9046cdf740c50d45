//! The one function of `protobuf-src` that Lance's build scripts call.

use std::path::PathBuf;

/// The path of a prebuilt `protoc`, or of the one on the PATH where none is shipped for this platform.
pub fn protoc() -> PathBuf {
    protoc_bin_vendored::protoc_bin_path().unwrap_or_else(|_| PathBuf::from("protoc"))
}
