---
- name: Compare the two plugins, and lay the ground while NVIDIA's serves
  gpunode.k8s.migrate:
    phase: prepare

- name: Change plugins, and show the result also if a node fails
  block:
    - name: Change plugins and verify the node, or else go back
      gpunode.k8s.migrate:
        phase: switch
  always:
    - name: Show the result # noqa: run-once[task]
      gpunode.k8s.verify_report:
      run_once: true
      when: not ansible_check_mode
