---
- name: Pass over a node that has nothing to change
  ansible.builtin.meta: end_role
  when: ansible_facts.gpunode.converged | default(false)

- name: Keep the device nodes and the CDI specs right
  gpunode.k8s.component:
    role: cdi
    settings:
      generator: "{{ cdi_generator }}"
