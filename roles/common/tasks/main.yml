---
# It is delegated so that it can also read the admin kubeconfig of that server.
- name: Check the variables
  gpunode.k8s.check_variables:
  delegate_to: "{{ gpunode_kubeconfig_host or omit }}"
