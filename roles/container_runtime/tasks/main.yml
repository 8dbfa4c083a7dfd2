---
- name: Give up the claim that a node without GPUs has on the RuntimeClass
  gpunode.k8s.node_runtime_class:
  when: ansible_facts.gpunode.provisioned and not ansible_facts.gpunode.gpu_node

- name: Leave a host without GPUs alone
  ansible.builtin.meta: end_role
  when: not ansible_facts.gpunode.gpu_node

- name: Configure the container runtime
  gpunode.k8s.node_runtime:
  register: __container_runtime_config

- name: Create the RuntimeClass nvidia, or delete it where NRI takes its place
  gpunode.k8s.node_runtime_class:
  when: not __container_runtime_config.withheld
