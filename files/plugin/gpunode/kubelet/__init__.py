"""Reaches the kubelet over gRPC: its sockets and its pod-resources API, whichever API allocates GPUs."""
