---
- name: Deliver the gpunode program
  gpunode.k8s.component:
    role: node_tools
    settings:
      cache_dir: "{{ node_tools_cache_dir }}"
