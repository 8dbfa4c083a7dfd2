---
- name: Leave a host without GPUs alone
  ansible.builtin.meta: end_role
  when: not ansible_facts.gpunode.gpu_node

- name: Keep the device nodes and the CDI specs right
  gpunode.k8s.node_cdi:
    enabled: "{{ gpunode_cdi_enabled }}"
    generator: "{{ cdi_generator }}"
    toolkit: "{{ gpunode_toolkit_enabled }}"
    release: "{{ __node_tools_program.release | default(ansible_facts.gpunode.release) }}"
    units:
      gpunode-devices.service: "{{ lookup('ansible.builtin.template', 'gpunode-devices.service.j2') }}"
      gpunode-cdi.service: "{{ lookup('ansible.builtin.template', 'gpunode-cdi.service.j2') }}"
      gpunode-cdi-refresh.service: "{{ lookup('ansible.builtin.template', 'gpunode-cdi-refresh.service.j2') }}"
      gpunode-cdi-refresh.path: "{{ lookup('ansible.builtin.template', 'gpunode-cdi-refresh.path.j2') }}"
      nvidia-cdi-refresh.service: "{{ lookup('ansible.builtin.template', 'nvidia-cdi-refresh.conf.j2') }}"
