---
- name: Pass over a node that has nothing to change
  ansible.builtin.meta: end_role
  when: ansible_facts.gpunode.converged | default(false)

- name: Label the node
  gpunode.k8s.component:
    role: node_labels
    settings:
      method: "{{ node_labels_method }}"
      nfd_folder: "{{ node_labels_nfd_folder }}"
      taint: "{{ node_labels_taint }}"
