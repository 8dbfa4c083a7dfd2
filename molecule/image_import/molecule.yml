---
# See .config/molecule/config.yml.
scenario:
  name: image_import
ansible:
  env:
    GPUNODE_LAB_NODES: hgx rtx cpu
