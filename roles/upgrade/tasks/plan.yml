---
- name: Plan the upgrade
  gpunode.k8s.upgrade:
    step: plan
  register: __upgrade_plan
