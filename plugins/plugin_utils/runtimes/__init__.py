"""One backend for each container runtime or distribution that node_runtime can configure."""
