//! Code generated from the gRPC definitions in `proto/`.

tonic::include_proto!("fanwire.v1");
