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

    - name: Order the rollout, unless a node has no plan # noqa: run-once[task]
      gpunode.k8s.upgrade:
        step: line_up
      run_once: true
      register: __upgrade_rollout

    - name: Line up the nodes that change
      ansible.builtin.add_host:
        name: "{{ item }}"
        groups: gpunode_upgrading
      loop: "{{ __upgrade_rollout.hosts }}"
      changed_when: false

- name: Upgrade a canary, and then the other nodes in batches
  hosts: "{{ groups.gpunode_upgrading | default('!all') }}"
  serial: "{{ hostvars[groups.gpunode_upgrading[0]].__upgrade_rollout.batches if groups.gpunode_upgrading is defined else 1 }}"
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
