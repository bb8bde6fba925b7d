import subprocess
import sys

import pytest

from trainmedic.cli.group import cli
from trainmedic.cli.main import main


@pytest.mark.parametrize(
    ("line", "start", "named"),
    [
        ("explane job", "trainmedic: ", "explane"),
        ("--colour", "trainmedic: ", "--colour"),
        ("explain", "trainmedic explain: ", "JOB"),
        ("explain a b", "trainmedic explain: ", "(b)"),
        ("explain job --all --patch", "trainmedic explain: ", "only one of"),
        ("-o=yaml nodes", "trainmedic nodes: ", "'yaml'"),
        ("-n team verify .", "trainmedic verify: ", "-n"),
        ("completion", "trainmedic completion: ", "bash, zsh"),
        ("controller --helper-resources={", "trainmedic controller: ", "is not JSON"),
        ("controller --namespace=A", "trainmedic controller: ", "'A' is not a namespace's name"),
    ],
)
def test_a_usage_error_is_one_line(capsys, line, start, named):
    assert main(line.split()) == 2

    out, err = capsys.readouterr()
    assert out == "" and len(err.splitlines()) == 1
    assert err.startswith(start) and named in err


@pytest.mark.parametrize("words", [[], ["-n", "team"]])
def test_without_a_verb_the_verbs_are_listed(capsys, words):
    assert main(words) == 2

    err = capsys.readouterr().err
    assert "Revive failed TrainingJobs" in err and "memtest" not in err


@pytest.mark.parametrize("verb", cli.commands)
def test_every_verb_has_help(capsys, verb):
    assert main([verb, "-h"]) == 0
    assert capsys.readouterr().out.startswith(f"Usage: trainmedic {verb} ")


@pytest.mark.parametrize(
    ("words", "unwanted"),
    [
        *(([verb, "--help"], {"click", "pydantic"}) for verb in ("helper", "sidecar", "hook")),
        (["--help"], {"pydantic", "trainmedic.diagnosis"}),
        (["verify", "--help"], {"pydantic", "kubernetes"}),
    ],
)
def test_a_verb_loads_only_what_it_needs(words, unwanted):
    script = (
        "import atexit, sys; from trainmedic.cli.main import main;"
        f"atexit.register(lambda: print({unwanted!r} & sys.modules.keys())); main({words!r})"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).endswith("\nset()\n")
