---
- name: Pass over a node that has nothing to change
  ansible.builtin.meta: end_role
  when: ansible_facts.gpunode.converged | default(false)

- name: Configure the container runtime
  gpunode.k8s.component:
    role: container_runtime
    settings:
      nvidia_handler: "{{ container_runtime_nvidia_handler }}"
      nvidia_default: "{{ container_runtime_nvidia_default }}"
