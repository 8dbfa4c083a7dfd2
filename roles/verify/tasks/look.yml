---
- name: Check the node
  gpunode.k8s.node_check:
    expected_gpus: "{{ gpunode_expected_gpus }}"
    runtime: "{{ gpunode_runtime }}"
    nri: "{{ gpunode_nri_enabled }}"
  register: __verify_node

- name: Get ready to ask the cluster
  ansible.builtin.import_role:
    name: gpunode.k8s.preflight
    tasks_from: cluster

- name: Ask the cluster whether this node is to run the plugin
  gpunode.k8s.node_plugin_label:
    node: "{{ gpunode_node_name }}"
    kubeconfig: "{{ gpunode_kubeconfig }}"
    context: "{{ gpunode_kube_context }}"
  register: __verify_label
  when: ansible_facts.gpunode.gpu_node and __verify_node.driver is not none

- name: Check that containerd can give pods their GPUs
  gpunode.k8s.containerd_config:
    path: "{{ ansible_facts.gpunode.runtime.config }}"
    executable: "{{ ansible_facts.gpunode.runtime.executable }}"
    service: "{{ ansible_facts.gpunode.runtime.unit }}"
  check_mode: true
  diff: false
  register: __verify_runtime
  changed_when: false
  failed_when: false
  when: ansible_facts.gpunode.gpu_node and not __verify_broken

- name: Compare the cluster with the node
  gpunode.k8s.gpu_capacity:
    resources: "{{ __verify_node.resources }}"
    exclusive: true
    ignored: "{{ verify_ignored_resources }}"
    node: "{{ gpunode_node_name or __verify_label.node }}"
    kubeconfig: "{{ gpunode_kubeconfig }}"
    context: "{{ gpunode_kube_context }}"
    timeout: "{{ 0 if __verify_broken or __verify_dry_run else verify_timeout }}"
  register: __verify_cluster
  failed_when: false
  when:
    - __verify_node.resources is not none
    - __verify_node.plugin_running or __verify_label.deploy is not false
