---
- name: Provide bare nodes
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Start the lab if it is down, with only the scenario's nodes
      ansible.builtin.command:
        argv: "{{ [ansible_playbook_python, '-m', 'lab', 'only'] + lookup('ansible.builtin.env', 'GPUNODE_LAB_NODES').split() }}"
        chdir: "{{ playbook_dir }}/../../tests"
      changed_when: true
