---
- name: Turn machines with NVIDIA GPUs into verified Kubernetes GPU nodes
  hosts: "{{ 'gpu_nodes' | gpunode.k8s.play_hosts(groups) }}"
  become: true
  gather_facts: false
  # The other roles depend on these two. Listed here, they run only once.
  roles:
    - role: gpunode.k8s.preflight
      tags: [always]
    - role: gpunode.k8s.node_tools
      tags: [node_tools]
  # The role common has checked every variable, so Ansible's own check of each role would only cost a task.
  tasks:
    - name: Apply the role nvidia_driver
      ansible.builtin.import_role: {name: gpunode.k8s.nvidia_driver, rolespec_validate: false}
      tags: [nvidia_driver]
    - name: Apply the role container_toolkit
      ansible.builtin.import_role: {name: gpunode.k8s.container_toolkit, rolespec_validate: false}
      tags: [container_toolkit]
    - name: Apply the role mig
      ansible.builtin.import_role: {name: gpunode.k8s.mig, rolespec_validate: false}
      tags: [mig]
    - name: Apply the role cdi
      ansible.builtin.import_role: {name: gpunode.k8s.cdi, rolespec_validate: false}
      tags: [cdi]
    - name: Apply the role container_runtime
      ansible.builtin.import_role: {name: gpunode.k8s.container_runtime, rolespec_validate: false}
      tags: [container_runtime]
    - name: Apply the role image_import
      ansible.builtin.import_role: {name: gpunode.k8s.image_import, rolespec_validate: false}
      tags: [image_import]
      when: ansible_facts.gpunode.gpu_node
    - name: Apply the role device_plugin
      ansible.builtin.import_role: {name: gpunode.k8s.device_plugin, rolespec_validate: false}
      tags: [device_plugin]
    # After the device plugin, whose config names the GPUs that no annotation may take.
    - name: Apply the role nri_plugin
      ansible.builtin.import_role: {name: gpunode.k8s.nri_plugin, rolespec_validate: false}
      tags: [nri_plugin]
    - name: Apply the role node_labels
      ansible.builtin.import_role: {name: gpunode.k8s.node_labels, rolespec_validate: false}
      tags: [node_labels]
    - name: Apply the role verify
      ansible.builtin.import_role: {name: gpunode.k8s.verify, rolespec_validate: false}
      tags: [verify]
  post_tasks:
    - name: Release the node's lock
      gpunode.k8s.release_lock:
      tags: [always]
