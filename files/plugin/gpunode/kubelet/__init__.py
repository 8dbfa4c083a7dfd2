"""The kubelet's device plugin API, over gRPC."""
