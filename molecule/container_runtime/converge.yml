---
- name: Converge
  hosts: hgx:rtx:cpu:sysd
  become: true
  gather_facts: false
  vars:
    gpunode_nri_enabled: "{{ inventory_hostname == 'rtx' }}"
  roles:
    - gpunode.k8s.container_runtime
