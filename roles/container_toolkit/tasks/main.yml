---
- name: Install and configure the NVIDIA Container Toolkit
  gpunode.k8s.component:
    role: container_toolkit
    settings:
      version: "{{ container_toolkit_version }}"
      accept_visible_devices: "{{ container_toolkit_accept_visible_devices }}"
