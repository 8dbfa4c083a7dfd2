---
- name: Converge
  ansible.builtin.import_playbook: ../../site.yml
  vars:
    gpunode_nri_enabled: true
    nri_plugin_management_namespaces: [monitoring]
    device_plugin_excluded_gpus: [3]
