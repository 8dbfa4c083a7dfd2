---
# See .config/molecule/config.yml.
scenario:
  name: node_tools
ansible:
  env:
    GPUNODE_LAB_NODES: rtx cpu
