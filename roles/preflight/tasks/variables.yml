---
- name: Check the variables
  gpunode.k8s.node_variables:
