---
# See .config/molecule/config.yml.
scenario:
  name: node_labels
ansible:
  env:
    GPUNODE_LAB_NODES: hgx rtx cpu
