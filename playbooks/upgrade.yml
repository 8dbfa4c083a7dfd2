---
- name: Plan each node's upgrade
  hosts: "{{ 'gpu_nodes' | gpunode.k8s.play_hosts(groups) }}"
  become: true
  gather_facts: false
  tasks:
    - name: Plan
      ansible.builtin.import_role:
        name: gpunode.k8s.upgrade
        tasks_from: plan

    - name: Begin no rollout beside a node that may be a broken canary # noqa: run-once[task]
      ansible.builtin.fail:
        msg: "No node is upgraded, as these have no plan: {{ lost | sort | join(', ') }}. Mend them, or leave them out with --limit."
      vars:
        lost: "{{ ansible_play_hosts_all | difference(ansible_play_hosts) }}"
      run_once: true
      when: lost is truthy

    - name: Line up the nodes that change, after any that a killed run left half done
      ansible.builtin.add_host:
        name: "{{ item }}"
        groups: gpunode_upgrading
      loop: "{{ (due | selectattr('1.resumed') + due | rejectattr('1.resumed')) | map('first') }}"
      vars:
        due: "{{ ansible_play_batch | zip(__upgrade_plans) | selectattr('1.changes', 'defined') | selectattr('1.changes') }}"
      changed_when: false
      when: not ansible_check_mode

- name: Upgrade a canary, and then the other nodes in batches
  hosts: "{{ groups.gpunode_upgrading | default('!all') }}"
  serial: "{{ groups.gpunode_upgrading | default([]) | gpunode.k8s.upgrade_batches(hostvars | default({})) }}"
  become: true
  gather_facts: false
  pre_tasks:
    # Not max_fail_percentage, which would leave the rest of a batch half done and cordoned.
    - name: Stop the rollout once a node has failed
      ansible.builtin.meta: end_play
      when: ansible_play_hosts_all | difference(ansible_play_hosts) is truthy
  roles:
    - role: gpunode.k8s.upgrade

- name: Leave the nodes to other runs
  hosts: gpu_nodes
  become: true
  gather_facts: false
  tasks:
    - name: Release the node's lock
      gpunode.k8s.release_lock:
      tags: [always]
