---
- name: Pass over a node that has nothing to change
  ansible.builtin.meta: end_role
  when: ansible_facts.gpunode.converged | default(false)

- name: Install and load the driver
  gpunode.k8s.component:
    role: nvidia_driver
    settings:
      state: "{{ nvidia_driver_state }}"
      version: "{{ nvidia_driver_version }}"
      source: "{{ nvidia_driver_source }}"
      modules: "{{ nvidia_driver_modules }}"
      build: "{{ nvidia_driver_build }}"
      add_repository: "{{ nvidia_driver_add_repository }}"
      repository_url: "{{ nvidia_driver_repository_url }}"
      repository_key_url: "{{ nvidia_driver_repository_key_url }}"
      module_options: "{{ nvidia_driver_module_options }}"
      persistenced: "{{ nvidia_driver_persistenced }}"
      peermem: "{{ nvidia_driver_peermem }}"
      imex: "{{ nvidia_driver_imex }}"
      imex_nodes: "{{ nvidia_driver_imex_nodes }}"
      fabric_timeout: "{{ nvidia_driver_fabric_timeout }}"
      require_way_back: "{{ nvidia_driver_require_way_back }}"
      signing_key: "{{ nvidia_driver_signing_key }}"
      signing_certificate: "{{ nvidia_driver_signing_certificate }}"
