"""Asks any container runtime through CRI, with no gRPC or protobuf library."""
