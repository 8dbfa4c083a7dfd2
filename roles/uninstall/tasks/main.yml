---
- name: Remove what was added
  gpunode.k8s.uninstall:
    settings:
      driver: "{{ uninstall_driver }}"
      images: "{{ uninstall_images }}"
      drain: "{{ uninstall_drain }}"

- name: Take the GPUs off the Node, which the kubelet allows after five minutes, and remove the record
  gpunode.k8s.uninstall_finish:
    settings:
      capacity_timeout: "{{ uninstall_capacity_timeout }}"
