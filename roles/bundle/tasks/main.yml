---
- name: Check the variables
  gpunode.k8s.check_variables:

- name: Build the bundle (the first build takes minutes)
  gpunode.k8s.bundle:
    dest: "{{ bundle_dest }}"
    targets: "{{ bundle_targets }}"
    images: "{{ bundle_images }}"
    plugin_image: "{{ bundle_plugin_image }}"
    plugin_image_repositories: "{{ device_plugin_image_repositories | default(omit) }}"
    signing_key: "{{ bundle_signing_key }}"
    controller_python: "{{ bundle_controller_python }}"
    controller_architecture: "{{ bundle_controller_architecture }}"
    mirror_url: "{{ gpunode_mirror_url | default(omit) }}"
    mirror_fingerprints: "{{ gpunode_mirror_fingerprints | default(omit) }}"
    cache_dir: "{{ node_tools_cache_dir | default(omit) }}"
  register: __bundle_built

- name: Say what it holds
  ansible.builtin.debug:
    msg:
      bundle: "{{ __bundle_built.dest }}"
      gpunode_bundle_sha256: "{{ __bundle_built.sha256 }}"
      size: "{{ __bundle_built.size | human_readable }}"
      platforms: "{{ __bundle_built.platforms }}"
