"""Detects k3s."""

from __future__ import annotations

from ..discovery import Kubelet, Runtime
from .rancher import detection


def find(forced: bool) -> tuple[Kubelet, Runtime | None] | None:
    return detection.find("k3s", forced)
