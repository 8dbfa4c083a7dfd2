---
- name: Pass over a node that has nothing to change
  ansible.builtin.meta: end_role
  when: ansible_facts.gpunode.converged | default(false) and device_plugin_mode != 'daemonset'

- name: Configure and run the device plugin
  gpunode.k8s.component:
    role: device_plugin
    settings:
      mode: "{{ device_plugin_mode }}"
      config: "{{ device_plugin_config }}"
      config_file: "{{ device_plugin_config_file }}"
      replicas: "{{ device_plugin_replicas }}"
      mig_strategy: "{{ device_plugin_mig_strategy }}"
      excluded_gpus: "{{ device_plugin_excluded_gpus }}"
      device_list_strategy: "{{ device_plugin_device_list_strategy }}"
      metrics_address: "{{ device_plugin_metrics_address }}"
      disable_healthchecks: "{{ device_plugin_disable_healthchecks }}"
      enable_healthchecks: "{{ device_plugin_enable_healthchecks }}"
      image: "{{ device_plugin_image }}"
      image_pull_secret: "{{ device_plugin_image_pull_secret }}"
      image_repositories: "{{ device_plugin_image_repositories }}"
      manifest_dir: "{{ device_plugin_manifest_dir }}"
      config_map: "{{ device_plugin_config_map }}"

# Hosts share DaemonSets, so each task below has to wait until all hosts have ended the one before.
- name: Skip the DaemonSet under systemd
  ansible.builtin.meta: end_role
  when: device_plugin_mode != 'daemonset'

- name: Put the node into its DaemonSet
  gpunode.k8s.daemon_set:

- name: Move on to the main DaemonSet, if the other hosts have just given it this node's variant
  gpunode.k8s.daemon_set:
    settle: true
