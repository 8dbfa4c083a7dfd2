---
- name: Label the node
  gpunode.k8s.component:
    role: node_labels
    settings:
      method: "{{ node_labels_method }}"
      nfd_folder: "{{ node_labels_nfd_folder }}"
      taint: "{{ node_labels_taint }}"
