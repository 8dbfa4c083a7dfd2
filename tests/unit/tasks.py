"""A Task without Ansible, whose node is this process."""

import uuid
from pathlib import Path

from ansible_collections.gpunode.k8s.plugins.module_utils.base.errors import GpunodeError
from ansible_collections.gpunode.k8s.plugins.module_utils.messages import codec, dispatch
from ansible_collections.gpunode.k8s.plugins.plugin_utils.framework.host_state import HostState
from ansible_collections.gpunode.k8s.plugins.plugin_utils.framework.node import Channel
from ansible_collections.gpunode.k8s.plugins.plugin_utils.framework.task import Task


class LocalRunner:
    """Every call goes through the real encoding. `stand_ins` has a callable for each function to replace."""

    in_step, diff_mode, address = True, False, None

    def __init__(self, variables, stand_ins):
        self.variables, self.stand_ins = variables, stand_ins
        self.connected_host = variables["inventory_hostname"]
        self.task_id, self.play_id = str(uuid.uuid4()), "play"
        self.requests, self.discovered = [], {}

    @property
    def called(self):
        return [codec.named(call.function) for request in self.requests for call in request.calls]

    def plays_only(self, roles, last_action):
        return set(self.variables.get("ansible_play_role_names", ())) <= set(roles)

    def template(self, value):
        return value

    def is_set_by_user(self, name):
        return name in self.variables

    def find_file(self, name):
        return Path(name) if Path(name).exists() else None

    def read_decrypted(self, path):
        return path.read_bytes()

    def run_module(self, name, arguments, secret=False):
        request = codec.decode(arguments["request"])
        self.requests.append(request)
        return {"installed": True, "answers": [codec.encode(self._answer(it)) for it in request.calls]}

    def _answer(self, call):
        stand_in = self.stand_ins.get(codec.named(call.function))
        if stand_in is None:
            return dispatch.run(call)
        changes = dispatch.Changes(call.role or "", call.check_mode)
        args = call.args if call.role is None else (changes, *call.args)
        try:
            return dispatch.Answer(stand_in(*args, **call.kwargs), changes.report)
        except GpunodeError as error:
            return dispatch.Answer(None, changes.report, error)


def make_task(variables=None, *, facts=None, check_mode=False, stand_ins=None, host="node"):
    given = {"inventory_hostname": host, "ansible_play_batch": [host], "groups": {"all": [host]}}
    runner, state = LocalRunner({**given, **(variables or {})}, stand_ins or {}), HostState(facts)
    return Task(runner, state, Channel(runner, state), check_mode)
