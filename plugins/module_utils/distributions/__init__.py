"""Finding the Kubernetes distributions that bring their own kubelet and containerd."""
