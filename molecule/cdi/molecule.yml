---
# See .config/molecule/config.yml.
scenario:
  name: cdi
ansible:
  env:
    GPUNODE_LAB_NODES: a100 cpu
  executor:
    args:
      ansible_playbook:
        - --inventory=${MOLECULE_PROJECT_DIRECTORY}/.lab/spare.yml
        - --limit=localhost,a100,cpu
