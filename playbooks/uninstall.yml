---
- name: Remove what gpunode.k8s added, and nothing else
  hosts: "{{ 'gpu_nodes' | gpunode.k8s.play_hosts(groups) }}"
  become: true
  gather_facts: false
  roles:
    - role: gpunode.k8s.uninstall
  post_tasks:
    - name: Release the node's lock
      gpunode.k8s.release_lock:
      tags: [always]
