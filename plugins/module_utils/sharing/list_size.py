"""The size of a ListAndWatch message, by arithmetic, so that no list has to be built to refuse it."""

from __future__ import annotations

from .devices import REPLICA_MARK, Device

# gRPC's default limit on a received message, which the kubelet keeps.
KUBELET_LIMIT = 4 * 1024 * 1024


def listed_bytes(device: Device, replicas: int) -> int:
    """What a device, or its replicas, adds to the message while unhealthy, which is the longer word."""
    rest = _field(len("Unhealthy"))
    if (node := device.gpu.numa_node) is not None:
        # Protobuf leaves out a number that is zero.
        rest += _field(_field(1 + _varint(node) if node else 0))
    if replicas == 1:
        return _field(_field(len(device.uuid)) + rest)
    total, first, digits = 0, 0, 1
    while first < replicas:
        end = min(10**digits, replicas)
        total += (end - first) * _field(_field(len(device.uuid + REPLICA_MARK) + digits) + rest)
        first, digits = end, digits + 1
    return total


def _field(length: int) -> int:
    """A tag, a length and the content."""
    return 1 + _varint(length) + length


def _varint(number: int) -> int:
    return max(1, (number.bit_length() + 6) // 7)
