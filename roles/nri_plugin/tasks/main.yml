---
- name: Run the NRI plugin, or remove it
  gpunode.k8s.component:
    role: nri_plugin
    settings:
      namespace: "{{ nri_plugin_namespace }}"
      management_namespaces: "{{ nri_plugin_management_namespaces }}"
      gpu_namespaces: "{{ nri_plugin_gpu_namespaces }}"
