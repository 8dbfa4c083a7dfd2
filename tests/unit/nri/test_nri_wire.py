"""The framing, and the committed protocol code."""

import random
import tracemalloc
from contextlib import suppress
from pathlib import Path

import pytest
from grpc_tools import protoc
from unit.nri.fake_runtime import SERVICE, container, frame, message, pack, pod
from unit.nri.specs import GPU, KEY, write_specs

from gpunode.module_utils.nri.policy import NamespaceRules
from gpunode.nri import wire
from gpunode.nri.flags import Settings
from gpunode.nri.service import NriService

PACKAGE = Path(wire.__file__).parent
LIMIT = 4 << 20


def test_the_generated_files_match_the_proto(tmp_path):
    outputs = [f"--python_out={tmp_path}", f"--pyi_out={tmp_path}"]

    assert protoc.main(["protoc", f"-I{PACKAGE.parents[1]}", *outputs, f"{PACKAGE}/api.proto"]) == 0

    for name in ("api_pb2.py", "api_pb2.pyi"):
        assert (PACKAGE / name).read_text() == (tmp_path / "gpunode/nri" / name).read_text()


def cut(data, rng):
    places = sorted(rng.choices(range(len(data) + 1), k=rng.randrange(8)))
    return [data[start:end] for start, end in zip([0, *places], [*places, len(data)], strict=True)]


def traffic(rng):
    """Messages by connection, and their bytes in interleaved frames that ignore where a message ends."""
    sent = {
        connection: [(2 * n + 1, rng.choice((1, 2)), rng.randbytes(rng.randrange(40))) for n in range(3)]
        for connection in (1, 2, 9)
    }
    pieces = {connection: cut(b"".join(message(*m) for m in sent[connection]), rng) for connection in sent}
    order = [connection for connection in pieces for _ in pieces[connection]]
    rng.shuffle(order)
    return sent, b"".join(frame(connection, pieces[connection].pop(0)) for connection in order)


def damaged(data, rng):
    for _ in range(rng.randrange(1, 4)):
        place = rng.randrange(len(data) + 1)
        data = data[:place] + rng.randbytes(rng.randrange(3)) + data[place + rng.randrange(3) :]
    return data


def decode(pieces):
    decoder = wire.Decoder()
    return [each for piece in pieces for each in decoder.feed(piece)]


def test_messages_come_out_whole_however_they_are_cut():
    for seed in range(500):
        rng = random.Random(seed)
        sent, data = traffic(rng)

        found = sorted(decode(cut(data, rng)), key=lambda each: each.connection)

        assert found == [(connection, *each) for connection in (1, 2) for each in sent[connection]], seed


def test_fuzzed_bytes_give_messages_or_a_protocol_error_whatever_the_cuts():
    refused = 0
    for seed in range(3000):
        rng = random.Random(seed)
        data = damaged(traffic(rng)[1], rng) if seed % 10 else rng.randbytes(200)
        outcomes = [None, None]
        for place, pieces in enumerate(([data], cut(data, rng))):
            with suppress(wire.ProtocolError):
                outcomes[place] = decode(pieces)

        assert outcomes[0] == outcomes[1], seed
        assert sum(len(each.body) for each in outcomes[0] or ()) <= len(data), seed
        refused += outcomes[0] is None
    assert 300 < refused < 2700


def test_fuzzed_calls_are_all_answered_and_none_by_an_internal_error(tmp_path, caplog):
    write_specs(tmp_path)
    caplog.set_level("ERROR")
    places = (tmp_path, tmp_path, tmp_path / "kubelet.sock")
    service = NriService(
        Settings(NamespaceRules(("ops",)), tmp_path, 10, "p", (tmp_path,), None, (), *places)
    )
    pair = (pod(annotations={f"{KEY}/container.main": f"{GPU}=0"}), container(env=["A=b"], nodes=["/dev/x"]))
    calls = {
        "Configure": pack((2, "containerd"), (3, "v2.1.4")),
        "StateChange": pack((1, 7), (2, pair[0]), (3, pair[1])),
        **dict.fromkeys(
            ("CreateContainer", "Synchronize", "StopContainer"), pack((1, pair[0]), (2, pair[1]))
        ),
    }
    codes = set()
    for seed in range(1500):
        rng = random.Random(seed)
        method = rng.choice(sorted(calls))
        body = pack((1, SERVICE), (2, method), (3, damaged(calls[method], rng)))
        codes.add(service.answer(body if seed % 5 else damaged(body, rng)).status.code)

    assert {0, 3, 12} <= codes <= {0, 3, 7, 9, 12}
    assert not caplog.records


@pytest.mark.parametrize(
    "data",
    [
        (1).to_bytes(4, "big") + (LIMIT + 11).to_bytes(4, "big"),
        (9).to_bytes(4, "big") + b"\xff" * 4,
        (2).to_bytes(4, "big") + LIMIT.to_bytes(4, "big") + (LIMIT + 1).to_bytes(4, "big") + bytes(6),
    ],
)
def test_an_oversized_length_is_refused_from_its_header_alone(data):
    with pytest.raises(wire.ProtocolError, match="oversized"):
        wire.Decoder().feed(data)


def test_the_largest_message_is_taken():
    assert decode([frame(1, message(5, 1, bytes(LIMIT)))]) == [(1, 5, 1, bytes(LIMIT))]


def test_frames_for_an_unknown_connection_are_not_kept():
    decoder, data = wire.Decoder(), frame(9, bytes(1 << 20))
    tracemalloc.start()
    try:
        assert not any(decoder.feed(data) for _ in range(8))
        assert tracemalloc.get_traced_memory()[1] < 1 << 19
    finally:
        tracemalloc.stop()
