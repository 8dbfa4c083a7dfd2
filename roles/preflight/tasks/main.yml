---
- name: Check the inventory
  ansible.builtin.import_tasks: variables.yml

- name: Find the GPUs, the OS, the kubelet and the runtime
  gpunode.k8s.node_facts:
    expected_gpus: "{{ gpunode_expected_gpus }}"
    runtime: "{{ gpunode_runtime }}"
  register: __preflight_node

- name: Read the config of a runtime that does not answer, as a mistake in it may be the cause
  gpunode.k8s.node_runtime:
    observe: true
  when: ansible_facts.gpunode.gpu_node and ansible_facts.gpunode.doubt is not none and ansible_facts.gpunode.runtime is not none

- name: Refuse a node that cannot be provisioned
  ansible.builtin.fail:
    msg: "{{ __preflight_node.problems }}"
  when: __preflight_node.problems | length > 0

- name: Check the way to the cluster
  ansible.builtin.import_tasks: cluster.yml

- name: Report a host without GPUs
  ansible.builtin.debug:
    msg: "Skipping {{ inventory_hostname }}: {{ ansible_facts.gpunode.skip_reason }}."
  when: not ansible_facts.gpunode.gpu_node

- name: Try the roles that could refuse, before any of them changes the node
  when: ansible_facts.gpunode.gpu_node
  check_mode: true
  diff: false
  block:
    - name: Check that a driver can be had
      gpunode.k8s.node_driver:
        version: "{{ nvidia_driver_version | default(none) }}"
        mirror_url: "{{ gpunode_mirror_url }}"
        mirror_fingerprints: "{{ gpunode_mirror_fingerprints }}"
      changed_when: false
      when: "'nvidia_driver' in __preflight_roles"

    - name: Check that the toolkit can be had and hardened
      gpunode.k8s.node_toolkit:
        version: "{{ container_toolkit_version | default(none) }}"
        mirror_url: "{{ gpunode_mirror_url }}"
        mirror_fingerprints: "{{ gpunode_mirror_fingerprints }}"
      changed_when: false
      when: "'container_toolkit' in __preflight_roles"

    - name: Check that the runtime can do what is asked
      gpunode.k8s.node_runtime:
      changed_when: false
      when: "'container_runtime' in __preflight_roles"

    - name: Check the device plugin's config
      gpunode.k8s.node_plugin_config:
        passes_cdi_devices: "{{ ansible_facts.gpunode.passes_cdi_devices }}"
      when: "'device_plugin' in __preflight_roles"
