---
argument_specs:
  main:
    short_description: Deliver the gpunode program and its pinned libraries
    description:
      - The controller downloads hash-checked wheels with its own pip settings. The node needs no pip and no network.
      - Each release gets a directory under C(/opt/gpunode/releases), and becomes C(current) once it has run. The one before stays as C(previous).
      - A daemon restarts only when its own code has changed. The release that it still runs from is kept.
    options:
      node_tools_cache_dir:
        description: Where the controller keeps downloads, unpacked bundles and the plugin's image.
        type: path
        default: ~/.cache/gpunode
