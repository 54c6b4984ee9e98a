"""The manual's table of bytes on each link, against the simulator's counts."""

import json
import re

import pytest
from harness import ROOT
from simulated import bench, must_simulate

WORLD = 4
TILES_BYTES, WORDS_BYTES = 1 << 20, 8 << 10


def manual(link, algorithm, size_bytes):
    """The bytes that a rank sends and receives."""
    text = (ROOT / "docs/performance.md").read_text()
    (row,) = re.findall(rf"^\| `{link}` \| {algorithm}[^|]* \| (.*) \| (.*) \|$", text, re.M | re.I)
    formulas = (cell.replace("−", "-").replace("·", "*") for cell in row)
    return tuple(eval(formula, {"W": WORLD, "N": size_bytes}) for formula in formulas)


@pytest.fixture
def count(tmp_path):
    """The links' counts for one call. A group's first calls also wipe its slots."""

    def links(machine, size_bytes, *flags):
        file, signed = tmp_path / "traffic.json", []
        for calls, sign in ((1, -1), (2, 1)):
            # With these blocks, every rank's shares come out equal.
            command = bench(WORLD, size_bytes, "--max-blocks", 16, *flags, calls=calls)
            must_simulate(machine, *command, options=("--traffic", file))
            signed += [link | {"sign": sign} for link in json.loads(file.read_text())]
        return signed

    return links


def total(links, field, **ends):
    return sum(link["sign"] * link[field] for link in links if ends.items() <= link.items())


def sent_and_received(links):
    """By each GPU, which must all agree."""
    (both,) = {
        (
            total(links, "written_bytes", gpu=gpu) + total(links, "read_bytes", memory=gpu),
            total(links, "read_bytes", gpu=gpu) + total(links, "written_bytes", memory=gpu),
        )
        for gpu in range(WORLD)
    }
    return both


@pytest.mark.parametrize("algorithm", ["one-shot", "two-shot"])
@pytest.mark.parametrize(
    ("machine", "link"),
    [("h100-nvswitch", "peer"), ("l40s-two-sockets", "peer"), ("l40s-two-sockets", "host")],
)
def test_staged_calls(count, machine, link, algorithm):
    links = count(machine, TILES_BYTES, "--link", link, "--algorithm", algorithm)
    assert sent_and_received(links) == manual(link, algorithm, TILES_BYTES)
    assert total(links, "releases") > 0
    assert total(links, "acquires", memory="host") == 0 or link == "host"
    # Over PCIe no rank reads from a peer.
    assert (total(links, "reads") == 0) == ((machine, link) == ("l40s-two-sockets", "peer"))


def test_group_buffers_add_nothing_to_two_shot(count):
    # The plain call comes on top.
    links = count("mi300x-xgmi", TILES_BYTES, "--algorithm", "two-shot", "--memory", "both")
    assert sent_and_received(links) == manual("peer", "two-shot", 2 * TILES_BYTES)


@pytest.mark.parametrize(
    ("machine", "link", "algorithm", "codec"),
    [
        ("h100-nvswitch", "peer", "two-shot", "q8"),
        ("l40s-two-sockets", "peer", "one-shot", "q3"),
        ("l40s-two-sockets", "host", "two-shot", "q4"),
    ],
)
def test_a_codec_shortens_them(count, machine, link, algorithm, codec):
    size_bytes = TILES_BYTES // 2
    links = count(machine, size_bytes, "--link", link, "--algorithm", algorithm, "--codec", codec)
    sent, received = manual(link, algorithm, size_bytes * (int(codec[1]) + 0.5) / 16)
    # Two threads read each pair of scales, in one access of a card but two of the simulator.
    assert sent_and_received(links) == pytest.approx((sent, received), rel=0.5 / int(codec[1]))
    assert total(links, "written_bytes", gpu=0) == sent or machine == "h100-nvswitch"


@pytest.mark.parametrize("algorithm", ["one-shot", "two-shot"])
def test_flags_in_the_data_double_them_and_need_no_fence(count, algorithm):
    links = count("h100-nvswitch", WORDS_BYTES, "--algorithm", algorithm)
    assert sent_and_received(links) == manual("peer", algorithm, 2 * WORDS_BYTES)
    assert total(links, "releases") == 0


def test_on_the_host_link_they_go_to_every_rank(count):
    links = count("l40s-two-sockets", WORDS_BYTES)
    assert total(links, "written_bytes", gpu=0) == manual("host", "flag", WORDS_BYTES)[0]
