---
- name: Remove the NRI plugin
  gpunode.k8s.node_nri:
    state: absent
  when: ansible_facts.gpunode.nri_installed and not gpunode_nri_enabled | bool

- name: Leave a host without GPUs or NRI alone
  ansible.builtin.meta: end_role
  when: not (ansible_facts.gpunode.gpu_node and gpunode_nri_enabled | bool)

- name: Find the runtime's NRI socket
  gpunode.k8s.node_runtime:
    observe: true
  register: __nri_plugin_runtime

- name: Refuse a runtime that has NRI off
  ansible.builtin.fail:
    msg: NRI is off in the container runtime. Apply the role gpunode.k8s.container_runtime first.
  # In a dry run, that role has not turned it on yet.
  when: not __nri_plugin_runtime.nri and not (ansible_check_mode and 'container_runtime' in __preflight_roles)

- name: Run the NRI plugin
  gpunode.k8s.node_nri:
    unit: "{{ lookup('ansible.builtin.template', 'gpunode-nri.service.j2') }}"
    release: "{{ __node_tools_program.release | default(ansible_facts.gpunode.release) }}"
    socket: "{{ __nri_plugin_runtime.nri_socket }}"
    spec_dirs: "{{ __nri_plugin_runtime.spec_dirs }}"
    runtime_runs: "{{ ansible_facts.gpunode.runtime.running }}"
    namespace: "{{ nri_plugin_namespace }}"
    management_namespaces: "{{ nri_plugin_management_namespaces }}"
    gpu_namespaces: "{{ nri_plugin_gpu_namespaces }}"
