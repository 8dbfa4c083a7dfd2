---
# See .config/molecule/config.yml.
scenario:
  name: nvidia_driver
ansible:
  env:
    GPUNODE_LAB_NODES: hgx rtx cpu
