---
- name: Run the public modules, and a role that needs no GPU node
  hosts: node
  gather_facts: false
  roles:
    - gpunode.k8s.image_import
  tasks:
    - name: Check the variables
      gpunode.k8s.check_variables:

    - name: Have a wrong one refused
      gpunode.k8s.check_variables:
      vars:
        verify_timeout: "{{ 'so' ~ 'on' }}"
      register: refused
      ignore_errors: true

    - name: Read the GPUs
      gpunode.k8s.nvml_info:
        query: gpus[].uuid
      register: gpus

    - name: Plan a MIG layout
      gpunode.k8s.nvml_mig:
        layout: all-3g.20gb
      check_mode: true
      register: mig

    - name: Read a folder of CDI specs
      gpunode.k8s.cdi_info:
        spec_dirs: ["{{ folder }}/cdi"]
      register: cdi

    - name: Edit containerd's config, twice
      gpunode.k8s.containerd_config:
        path: "{{ folder }}/config.toml"
        containerd_version: 1.7.24
      loop: [first, second]
      diff: true
      register: edits

    - name: Keep the results
      ansible.builtin.copy:
        dest: "{{ folder }}/results.json"
        mode: "0600"
        content: "{{ results | to_json }}"
      vars:
        results:
          refused: "{{ refused.msg }}"
          gpus: "{{ gpus.result }}"
          mig: "{{ mig.gpus | map(attribute='profiles') }}"
          cdi: "{{ cdi.devices | map(attribute='name') }}"
          edits: "{{ edits.results | map(attribute='changed') }}"
