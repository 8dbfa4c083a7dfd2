---
- name: Do what the playbook does first, in a play of your own
  when: "'gpunode_upgrading' not in group_names"
  block:
    - name: Plan
      ansible.builtin.include_tasks: plan.yml

    - name: Refuse a batch that would drain too many nodes at once # noqa: run-once[task]
      gpunode.k8s.upgrade:
        step: check_batch
      run_once: true

- name: Leave a node alone that needs no change
  ansible.builtin.meta: end_role
  when: ansible_check_mode or not __upgrade_plan.due

- name: Upgrade, and show the result also if that fails
  block:
    - name: Drain the node and switch over, or else go back
      gpunode.k8s.upgrade:
        step: apply

    - name: Move on to the main DaemonSet, if the other hosts have just given it this node's variant
      gpunode.k8s.upgrade:
        step: settle
      when: ansible_play_batch | length > 1
  always:
    - name: Show the result # noqa: run-once[task]
      gpunode.k8s.verify_report:
      run_once: true
