---
- name: Pass over a node that has nothing to change
  ansible.builtin.meta: end_role
  when: ansible_facts.gpunode.converged | default(false)

- name: Install and configure the NVIDIA Container Toolkit
  gpunode.k8s.component:
    role: container_toolkit
    settings:
      version: "{{ container_toolkit_version }}"
      accept_visible_devices: "{{ container_toolkit_accept_visible_devices }}"
