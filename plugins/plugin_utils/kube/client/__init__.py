"""Reads kubeconfigs, and sends requests to the Kubernetes API server."""
