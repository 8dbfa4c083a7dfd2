---
nri_plugin_namespace: kube-system
nri_plugin_management_namespaces: []
nri_plugin_gpu_namespaces: null
