---
# Several roles read these. meta/argument_specs.yml describes them.
gpunode_expected_gpus: null # noqa: var-naming[no-role-prefix]
gpunode_runtime: auto # noqa: var-naming[no-role-prefix]
gpunode_cdi_enabled: true # noqa: var-naming[no-role-prefix]
gpunode_nri_enabled: false # noqa: var-naming[no-role-prefix]
gpunode_toolkit_enabled: true # noqa: var-naming[no-role-prefix]
gpunode_mirror_url: null # noqa: var-naming[no-role-prefix]
gpunode_mirror_fingerprints: [] # noqa: var-naming[no-role-prefix]
gpunode_kubeconfig: null # noqa: var-naming[no-role-prefix]
gpunode_kubeconfig_host: null # noqa: var-naming[no-role-prefix]
gpunode_kube_context: null # noqa: var-naming[no-role-prefix]
gpunode_node_name: null # noqa: var-naming[no-role-prefix]
