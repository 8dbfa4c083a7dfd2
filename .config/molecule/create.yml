---
- name: Provide bare nodes
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Start the lab if it is down, and reset its nodes
      ansible.builtin.command:
        argv: "{{ [ansible_playbook_python, '-m', 'lab'] + item.split() }}"
        chdir: "{{ playbook_dir }}/../../tests"
      loop: [up, "reset --also {{ lookup('ansible.builtin.env', 'GPUNODE_LAB_SPARES') }}"]
      changed_when: true
