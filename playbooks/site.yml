---
- name: Turn machines with NVIDIA GPUs into verified Kubernetes GPU nodes
  hosts: "{{ 'gpu_nodes' | gpunode.k8s.play_hosts(groups) }}"
  become: true
  gather_facts: false
  roles:
    - role: gpunode.k8s.preflight
      tags: [always]
    - role: gpunode.k8s.node_tools
      tags: [node_tools]
    - role: gpunode.k8s.nvidia_driver
      tags: [nvidia_driver]
    - role: gpunode.k8s.container_toolkit
      tags: [container_toolkit]
    - role: gpunode.k8s.mig
      tags: [mig]
    - role: gpunode.k8s.cdi
      tags: [cdi]
    - role: gpunode.k8s.container_runtime
      tags: [container_runtime]
    - role: gpunode.k8s.image_import
      tags: [image_import]
      when: ansible_facts.gpunode.gpu_node
    - role: gpunode.k8s.device_plugin
      tags: [device_plugin]
    # After the device plugin, whose config names the GPUs that no annotation may take.
    - role: gpunode.k8s.nri_plugin
      tags: [nri_plugin]
    - role: gpunode.k8s.node_labels
      tags: [node_labels]
    - role: gpunode.k8s.verify
      tags: [verify]
  post_tasks:
    - name: Release the node's lock
      gpunode.k8s.release_lock:
      tags: [always]
