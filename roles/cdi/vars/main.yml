---
# The units that start a container runtime. systemd passes over those that a node lacks.
__cdi_runtime_units:
  - containerd.service
  - crio.service
  - k3s.service
  - k3s-agent.service
  - rke2-server.service
  - rke2-agent.service
  - k0sworker.service
  - k0scontroller.service
  - snap.microk8s.daemon-containerd.service
