---
- name: Pass over a node that has nothing to change
  ansible.builtin.meta: end_role
  when: ansible_facts.gpunode.converged | default(false)

- name: Apply the MIG layout, and keep it for the next boot
  gpunode.k8s.component:
    role: mig
    settings:
      layout: "{{ mig_layout }}"
      parted_config: "{{ mig_parted_config }}"
      parted_config_file: "{{ mig_parted_config_file }}"
      parted_selected_config: "{{ mig_parted_selected_config }}"
      stop_units: "{{ mig_stop_units }}"
