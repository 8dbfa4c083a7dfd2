---
# The play may have brought that server back.
- name: Read the admin kubeconfig again, if that failed before # noqa: run-once[task]
  gpunode.k8s.check_variables:
  delegate_to: "{{ gpunode_kubeconfig_host or omit }}"
  run_once: true
  when: gpunode_kubeconfig_host is truthy

# It does not need preflight: a node that fails that still belongs in the table.
- name: Verify
  block:
    - name: Check the node and the cluster
      gpunode.k8s.verify:
        settings:
          timeout: "{{ verify_timeout }}"
          ignored_resources: "{{ verify_ignored_resources }}"
          assertions: "{{ verify_assertions }}"
          report_dir: "{{ verify_report_dir }}"
          smoke_test: "{{ verify_smoke_test }}"
          smoke_image: "{{ verify_smoke_image }}"
          smoke_namespace: "{{ verify_smoke_namespace }}"
          cuda_image: "{{ verify_cuda_image }}"
  always:
    - name: Show the result # noqa: run-once[task]
      gpunode.k8s.verify_report:
      run_once: true
