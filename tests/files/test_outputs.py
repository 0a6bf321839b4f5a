"""An output replaces an earlier output and nothing else."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import h5py
import numpy as np
import pytest

import batchnlp as bn
from batchnlp.problems import load

WRITERS = ["eval shop.py", "solve shop.py", "train shop.py --steps 1"]
posix = pytest.mark.skipif(os.name != "posix", reason="uses POSIX links, signals and limits")


def hidden():
    return sorted(path.name for path in Path().glob(".*"))


@pytest.mark.parametrize("command", WRITERS)
@pytest.mark.parametrize("option", ["x", "theta"])
def test_an_input_is_kept_under_any_name(run, refusal, command, option):
    assert run("solve shop.py --out a.npz")[0] == 0
    os.link("a.npz", "hard.npz")
    for name in ("a.npz", "./a.npz", "hard.npz"):
        assert f"also the {option} file" in refusal(f"{command} --{option} a.npz/{option} --out {name}")


def test_a_checkpoint_is_no_place_for_results(run, refusal):
    assert "also the checkpoint file" in refusal("train shop.py --checkpoint c.npz --out c.npz")
    assert run("train shop.py --steps 1 --checkpoint c.npz")[0] == 0
    assert "'header', 'history'" in refusal("solve shop.py --out c.npz")


@pytest.mark.parametrize("command", WRITERS)
def test_a_user_s_own_files_are_kept(refusal, command):
    with h5py.File("runs.h5", "w") as file:
        file["last_year"] = np.arange(5)
    with h5py.File("group.h5", "w") as file:
        file["x/x"] = np.ones((3, 2))
    np.savez("loads.npz", theta=np.ones((5, 3)))
    Path("notes.csv").write_text("day,price\n1,2\n")
    Path("bare.csv").write_text("1,2\n")
    Path("points.csv").write_text("x[0],x[1]\n1,2\n")
    Path("text.npz").write_text("no archive")
    assert "'last_year'" in refusal(f"{command} --out runs.h5")
    for name in ("group.h5", "loads.npz", "notes.csv", "bare.csv", "points.csv", "text.npz"):
        assert f"{name} is not an earlier output" in refusal(f"{command} --out {name}")


def test_a_user_s_file_is_kept_although_it_holds_just_what_is_written(run, refusal):
    np.save("mine.npy", np.ones(1))
    np.savez("mine.npz", objective=np.ones(1))
    with h5py.File("mine.h5", "w") as file:
        file["objective"] = np.ones(1)
    Path("mine.csv").write_text("objective\n1.0\n")
    for suffix in ("npy", "npz", "h5", "csv"):
        line = "eval shop.py --outputs objective --out"
        assert "lacks batchnlp's mark" in refusal(f"{line} mine.{suffix}")
        assert [run(f"{line} ours.{suffix} --batch {batch}")[0] for batch in (2, 3)] == [0, 0]
    assert np.load("ours.npy", mmap_mode="r").tolist() == np.loadtxt("ours.csv", skiprows=1).tolist()
    np.save("ours.npy", 2 * np.load("ours.npy"))
    Path("ours.csv").write_text('"x","y"\n1,2\n')
    for name in ("ours.npy", "ours.csv"):
        assert "lacks batchnlp's mark" in refusal(f"eval shop.py --out {name}")


def test_what_was_added_to_an_output_is_kept(run, refusal):
    for name in ("array.h5", "attribute.h5"):
        run(f"eval shop.py --out {name}")
    with h5py.File("array.h5", "a") as first, h5py.File("attribute.h5", "a") as second:
        first["mine"], second["objective"].attrs["unit"] = [1], "EUR"
    assert "'mine'" in refusal("eval shop.py --out array.h5")
    assert "'@unit'" in refusal("eval shop.py --out attribute.h5")


def test_a_file_that_comes_during_the_run_is_kept(run):
    Path("late.py").write_text(Path("shop.py").read_text() + "open('p.png', 'w').write('mine')")
    pytest.importorskip("matplotlib")
    assert "not an earlier plot" in run("info late.py --plot p.png")[2]
    assert Path("p.png").read_text() == "mine"


@pytest.mark.parametrize("suffix", ["npz", "h5", "csv"])
def test_every_command_replaces_every_other_s_output(run, suffix):
    Path(f"r.{suffix}").touch()  # as mktemp leaves it
    commands = [*WRITERS, "eval shop.py --outputs x,theta", "eval luksan-vlcek:5", *WRITERS[::-1]]
    assert [run(f"{command} --out r.{suffix}")[0] for command in commands] == [0] * len(commands)
    assert not hidden()


@pytest.mark.parametrize("suffix", ["png", "svg", "pdf"])
def test_a_plot_replaces_only_a_plot(run, refusal, suffix):
    figure = pytest.importorskip("matplotlib.figure").Figure((1, 1))
    assert [run(f"info shop.py --plot p.{suffix}")[0] for _ in range(2)] == [0, 0]
    figure.savefig(f"p.{suffix}")
    for command in ("info shop.py", "eval shop.py", "dataset shop.py --samples 5 --out d"):
        assert "not an earlier plot" in refusal(f"{command} --plot p.{suffix}")


def test_a_dataset_s_files_are_kept_but_results_may_lie_beside_them(run, refusal):
    run("dataset shop.py --samples 10 --out d")
    Path("d/infeasible.h5").unlink()
    for command in ("eval shop.py --dataset d --out", "solve shop.py --out", "train shop.py --checkpoint"):
        for name in ("test.h5", "model.h5", "infeasible.h5"):
            assert "a file of the dataset" in refusal(f"{command} d/{name}")
    assert "is removed once" in refusal("eval shop.py --out d/unfinished.batchnlp/r.npz")
    shutil.copy("d/test.h5", "copy.h5")
    assert "not an earlier output" in refusal("eval shop.py --out copy.h5")
    with pytest.raises(ValueError, match="a file of the dataset"):
        bn.score(bn.BatchModel(load("shop.py")), out="d/train.h5")
    assert run("eval shop.py --dataset d --out d/scores.h5")[0] == 0


@posix
@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("eval shop.py --out", "r.npz"),
        ("solve shop.py --out", "r.h5"),
        ("train shop.py --steps 1 --checkpoint", "c.npz"),
        ("dataset shop.py --samples 5 --out", "d"),
    ],
)
def test_a_link_is_written_through(run, command, name):
    Path("store").mkdir()
    Path(name).symlink_to("store/real")
    for _ in ("dangling", "existing"):
        assert run(f"{command} {name}")[0] == 0
        assert Path(name).is_symlink() and os.listdir("store") == ["real"]


@posix
def test_links_to_inputs_and_to_special_files_are_refused(refusal):
    Path("model.csv").symlink_to("shop.py")
    assert "not an earlier output" in refusal("eval shop.py --out model.csv")
    os.mkfifo("pipe")
    Path("pipe.csv").symlink_to("pipe")
    Path("loop.csv").symlink_to("loop.csv")
    for name in ("pipe.csv", "loop.csv"):
        assert "not a regular file" in refusal(f"eval shop.py --out {name}")


ON_A_FULL_DISK = """
import resource, sys
from batchnlp.cli import main

def run(line):
    try:
        main(line.split())
    except SystemExit as stop:
        return stop.code

lines = sys.argv[1:]
assert [run(line) for line in lines] == [0] * len(lines)
print("full", file=sys.stderr)
for most in (20, 300, 1000):
    resource.setrlimit(resource.RLIMIT_FSIZE, (most, resource.RLIM_INFINITY))
    assert [run(line) for line in lines] == [1] * len(lines)
"""


@posix
def test_a_full_disk_gives_one_line_that_names_the_file():
    pytest.importorskip("matplotlib")
    lines = [f"eval shop.py --batch 200 --out r.{suffix}" for suffix in ("h5", "npz", "npy", "csv")]
    lines += ["solve shop.py --out s.h5", "train shop.py --steps 1 --checkpoint c.npz"]
    lines += [f"info shop.py --plot p.{suffix}" for suffix in ("png", "pdf")]
    done = subprocess.run([sys.executable, "-c", ON_A_FULL_DISK, *lines], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    errors = done.stderr.partition("full\n")[2].splitlines()
    assert errors == [f"Error: cannot write {line.split()[-1]}: File too large" for line in lines] * 3
    assert len(np.load("r.npz")["objective"]) == 200 and not hidden()


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
@pytest.mark.parametrize("options", [[], ["--json"]])
def test_so_does_a_full_standard_output(options, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    with open("/dev/full", "w") as full:
        command = [sys.executable, "-m", "batchnlp", "info", *options]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 1
    assert done.stderr == "Error: cannot write standard output: No space left on device\n"


KILLED = """
import os
from pathlib import Path
from batchnlp.files.drafts import replacing

with replacing(Path("r.npz")):
    os._exit(9)
"""


def test_drafts_of_killed_runs_are_cleared_and_others_are_not(run):
    assert subprocess.run([sys.executable, "-c", KILLED]).returncode == 9
    assert len(hidden()) == 1
    # Without a lease, only its age shows that a draft is abandoned.
    for name in (".batchnlp-00000old/draft.h5", ".batchnlp-00000new/draft.h5", ".batchnlp-datasets/x.npy"):
        Path(name).parent.mkdir()
        Path(name).touch()
        if "new" not in name:
            os.utime(name, (time.time() - 7200,) * 2)

    def meanwhile(step, objective):
        assert run("eval shop.py --out other.npz")[0] == 0

    assert len(bn.train(load("shop.py"), steps=2, checkpoint="c.npz", callback=meanwhile).history) == 2
    assert hidden() == [".batchnlp-00000new", ".batchnlp-datasets"]
