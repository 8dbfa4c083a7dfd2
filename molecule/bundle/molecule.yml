---
# See .config/molecule/config.yml.
scenario:
  name: bundle
ansible:
  env:
    GPUNODE_LAB_NODES: hgx rtx
