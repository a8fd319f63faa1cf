//! Code generated from the gRPC definitions in `proto/`.

tonic::include_proto!("fanwire.v1");

/// All the definitions as an encoded `FileDescriptorSet`, for gRPC reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
