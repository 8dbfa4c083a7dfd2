---
- name: Read the node, and try the roles before any of them changes it
  gpunode.k8s.preflight:
