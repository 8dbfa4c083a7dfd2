"""Detects RKE2."""

from __future__ import annotations

from ..discovery import Kubelet, Runtime
from .rancher import detection


def find(forced: bool) -> tuple[Kubelet, Runtime | None] | None:
    return detection.find("rke2", forced)
