"""The Kubernetes API, as the controller uses it."""
