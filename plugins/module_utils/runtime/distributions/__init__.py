"""Finding a node's kubelet and runtime, also in the Kubernetes distributions that bring their own."""
