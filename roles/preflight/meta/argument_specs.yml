---
argument_specs:
  main:
    short_description: Find a node's GPUs, OS, kubelet and runtime, and refuse what cannot work
    description:
      - Changes nothing. It checks the variables of all roles, and reports all of the node's problems at once, with their fixes.
      - It checks for the roles that follow it in the play, and for all of them where it is the only one.
      - A host that has no NVIDIA GPU, never had one and is not expected to is skipped by every role.
      - It defines the variables that several roles read.
    options: {}
