---
# See .config/molecule/config.yml.
scenario:
  name: device_plugin
ansible:
  env:
    GPUNODE_LAB_NODES: hgx cpu
