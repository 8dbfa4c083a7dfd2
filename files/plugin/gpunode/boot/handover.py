"""Ends the plugin that serves at boot until the DaemonSet's pod can."""

from __future__ import annotations

import logging
import os
import signal
import threading
import time
from pathlib import Path

from ..kubelet.pod_resources import PodResourcesError, list_holdings, list_pods
from ..module_utils.base.components import PLUGIN_DAEMON_SET

log = logging.getLogger(__name__)

_MOST_SECONDS = 900
_LOOK_SECONDS = 0.3


def stop_once_pods_are_admitted(pod_resources_socket: Path) -> None:
    """The kubelet admits the plugin's pod along with the others, and its container takes longer to start."""

    def run() -> None:
        deadline, before = time.monotonic() + _MOST_SECONDS, None
        while time.monotonic() < deadline:
            time.sleep(_LOOK_SECONDS)
            try:
                pods, holdings = list_pods(pod_resources_socket), list_holdings(pod_resources_socket)
            except PodResourcesError:
                continue
            # The list grows while the kubelet goes through the pods from the API server.
            begun = holdings or any(name.startswith(PLUGIN_DAEMON_SET) for _, name in pods)
            if begun and pods == before:
                log.info("The kubelet has admitted its pods, so the plugin's pod takes over")
                break
            before = pods
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=run, name="handover", daemon=True).start()
