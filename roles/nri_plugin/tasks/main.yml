---
- name: Pass over a node that has nothing to change
  ansible.builtin.meta: end_role
  when: ansible_facts.gpunode.converged | default(false)

- name: Run the NRI plugin, or remove it
  gpunode.k8s.component:
    role: nri_plugin
    settings:
      namespace: "{{ nri_plugin_namespace }}"
      management_namespaces: "{{ nri_plugin_management_namespaces }}"
      gpu_namespaces: "{{ nri_plugin_gpu_namespaces }}"
