---
- name: Pass over a node that has nothing to change
  ansible.builtin.meta: end_role
  when: ansible_facts.gpunode.converged | default(false)

- name: Deliver the gpunode program
  gpunode.k8s.component:
    role: node_tools
    settings:
      cache_dir: "{{ node_tools_cache_dir }}"
