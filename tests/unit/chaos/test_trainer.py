"""The trainer is a fit witness: real ranks agree with the reference, and damage changes the result."""

import socket
import subprocess
import sys

import pytest

from hack import REPOSITORY
from hack.chaos.journal import Journal, of
from hack.chaos.trainer import model
from hack.chaos.trainer.folder import Folder
from trainmedic.cli.main import main


@pytest.fixture
def folder(tmp_path):
    folder = Folder(tmp_path / "job")
    folder.create()
    return folder


def train(folder, last_step, **variables):
    """The results of two ranks."""
    folder.order(last_step=last_step)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    env = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "WORLD_SIZE": "2", **variables}
    env |= dict.fromkeys(["NODE_NAME", "POD_NAME", "POD_UID"], "x")
    command = [sys.executable, "-SBm", "trainer", folder.path, "0", "143"]
    ranks = [subprocess.Popen(command, cwd=REPOSITORY / "hack/chaos", env=env | {"RANK": rank}) for rank in "01"]
    assert [rank.wait() for rank in ranks] == [0, 0]
    return {each["result"] for each in of(Journal(folder.journal).entries(), "finished")[-2:]}


def test_a_resumed_run_ends_like_an_undisturbed_one_unless_a_bit_has_flipped(folder, capsys):
    expected = {model.undisturbed("job", 2, 14)}
    assert train(folder, 14, RESUME_FROM="") == expected

    newest = folder.checkpoints / "ckpt_10.pt"
    whole = newest.read_bytes()
    newest.write_bytes(whole[:5000])
    assert train(folder, 14) == expected

    newest.write_bytes(whole[:5000] + bytes([whole[5000] ^ 1]) + whole[5001:])
    assert train(folder, 14, RESUME_FROM=str(newest)).isdisjoint(expected)
    main(["verify", str(folder.checkpoints)])
    assert [line.split()[3] for line in capsys.readouterr().out.splitlines() if line.startswith("ckpt_")] == [
        "Corrupt",
        "Verified",
    ]


def test_a_rank_is_alive_for_as_long_as_its_process(folder):
    script = (
        "import pathlib, sys; from trainer.folder import Folder; "
        "Folder(pathlib.Path(sys.argv[1])).stay_alive('1-0-x'); print(flush=True); sys.stdin.read()"
    )
    command, pipe = [sys.executable, "-SBc", script, folder.path], subprocess.PIPE
    with subprocess.Popen(command, cwd=REPOSITORY / "hack/chaos", stdin=pipe, stdout=pipe) as rank:
        rank.stdout.readline()
        assert folder.alive() == ["1-0-x"]
    assert folder.alive() == []
