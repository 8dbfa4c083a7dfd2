---
- name: Keep the device nodes and the CDI specs right
  gpunode.k8s.component:
    role: cdi
    settings:
      generator: "{{ cdi_generator }}"
