---
- name: Apply the MIG layout, and keep it for the next boot
  gpunode.k8s.node_mig:
    unit: "{{ lookup('ansible.builtin.template', 'gpunode-mig.service.j2') }}"
    plugin_follows: "{{ 'device_plugin' in __preflight_roles }}"
    # Preflight's look is out of date once this task has run. What an nvml_mig that was killed since then
    # has stopped is started by the next run.
    traces: "{{ __mig_state is defined or __preflight_node.mig_traces | default(true) }}"
  register: __mig_state
