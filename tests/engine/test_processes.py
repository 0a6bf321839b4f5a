"""Threads, forks, other processors, and the disk cache under several processes."""

import multiprocessing
import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import batchnlp as bn
from batchnlp.graph.nodes import Input
from batchnlp.kernels.cpu import steps
from batchnlp.kernels.cpu.interpreter import make_interpreter
from batchnlp.kernels.lazy import cached_property
from batchnlp.kernels.runtime import cache
from batchnlp.kernels.runtime.host_arrays import address_of, aligned_empty
from batchnlp.problems import load
from tests.engine.test_batch_model import chain, expected


def is_right(bm, seed):
    x = np.random.default_rng(seed).normal(size=(bm.nvar, 1 + 97 * seed % 700))
    f, c = expected(x, bm.theta)
    return np.allclose(bm.objective(x), f) and np.allclose(bm.constraints(x), c)


def test_many_threads_on_one_model_from_its_first_call():
    bm = bn.BatchModel(chain(301))
    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(lambda seed: is_right(bm, seed), range(120)))


@pytest.mark.parametrize("threads", [1, 3, 7])
def test_any_number_of_threads(threads, restore_threads):
    bn.set_num_threads(threads)
    bm = bn.BatchModel(chain(3000))
    assert all(is_right(bm, seed) for seed in (0, 1, 5, 8))


def _child(bm):
    os._exit(0 if is_right(bm, 5) and is_right(bn.BatchModel(chain(2000)), 6) else 1)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(
    "method", [m for m in ("fork", "spawn") if m in multiprocessing.get_all_start_methods()]
)
def test_child_processes(method):
    bm = bn.BatchModel(chain(2000))
    assert is_right(bm, 5)
    child = multiprocessing.get_context(method).Process(target=_child, args=(bm,), daemon=True)
    child.start()
    child.join(120)
    assert child.exitcode == 0


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_while_another_thread_makes_the_first_call(monkeypatch):
    bm, parent, native = bn.BatchModel(chain(2000)), os.getpid(), steps.native
    compiling, forked = threading.Event(), threading.Event()

    def slow_native(*recipe):
        compiling.set()
        assert os.getpid() != parent or forked.wait(120)
        return native(*recipe)

    monkeypatch.setattr(steps, "native", slow_native)
    with ThreadPoolExecutor(1) as pool:
        first_call = pool.submit(is_right, bm, 5)
        assert compiling.wait(120)
        child = multiprocessing.get_context("fork").Process(target=_child, args=(bm,), daemon=True)
        child.start()
        forked.set()
        child.join(120)
        assert first_call.result() and child.exitcode == 0


def test_threads_that_race_to_make_an_input_get_the_same_one(monkeypatch):
    both_missed, derive = threading.Barrier(2), Input._derive
    monkeypatch.setattr(Input, "_derive", lambda node: (both_missed.wait(60), derive(node)))
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: Input(0, (), "raced for"), range(2))
    assert first is second


def test_a_cached_property_holds_no_lock():
    both_inside = threading.Barrier(2)

    class Holder:
        @cached_property
        def arrival(self):
            return both_inside.wait(60)

    with ThreadPoolExecutor(2) as pool:
        assert set(pool.map(lambda holder: holder.arrival, [Holder(), Holder()])) == {0, 1}


def test_a_model_is_interpreted_first_and_compiled_once_it_pays(monkeypatch):
    compiled = []
    native = steps.native
    monkeypatch.setattr(steps, "is_compiled", lambda *_: False)
    monkeypatch.setattr(
        steps, "native", lambda make, *args: compiled.append(make.__name__) or native(make, *args)
    )
    bm = bn.BatchModel(chain(1000))
    assert is_right(bm, 0)
    assert "make_term_kernel" not in compiled
    assert all(is_right(bm, 7) for _ in range(20))
    assert "make_term_kernel" in compiled


def test_kernels_do_not_depend_on_the_model_s_size():
    def code(buses):
        source = bn.BatchModel(load(f"ac-opf:{buses}")).source("constraints_jacobian")
        return [line for line in source.splitlines() if not line.startswith("#")]

    assert code(30) == code(3000)


PROGRAM = """
import sys, numpy as np, batchnlp as bn
from batchnlp.kernels.cpu import steps
steps.compile_thresholds = lambda works, dtype: dict.fromkeys(works, 0)
m = bn.Model()
m.minimize(float(sys.argv[1]) * bn.sum(m.variable("x", 20) ** 2))
print(bn.BatchModel(m).objective_gradient(np.ones(20))[0])
"""


def gradients(folder, *factors):
    environment = os.environ | {"BATCHNLP_CACHE_DIR": str(folder)}
    commands = [[sys.executable, "-W", "error", "-c", PROGRAM, str(factor)] for factor in factors]
    children = [subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) for command in commands]
    return [float(child.communicate()[0]) for child in children]


def test_the_cache_survives_races_and_damage_and_is_never_stale(tmp_path):
    assert gradients(tmp_path, 2, 2, 3, 2) == [4, 4, 6, 4]
    entries = {path: path.stat().st_mtime_ns for path in tmp_path.glob("*/*")}
    assert gradients(tmp_path, 3) == [6]
    assert entries == {path: path.stat().st_mtime_ns for path in tmp_path.glob("*/*")}
    for i, path in enumerate(entries):
        content = bytearray(path.read_bytes())
        content[len(content) // 2] ^= 0xFF
        path.write_bytes(content if i % 2 else content[:100])
        assert path.stat().st_mode & 0o077 == path.parent.stat().st_mode & 0o077 == 0
    (path.parent / ".draft-of-a-killed-process").write_bytes(b"half")
    assert gradients(tmp_path, 2) == [4]


def test_every_file_of_the_kernels_is_in_the_cache_s_key(tmp_path, monkeypatch):
    package = shutil.copytree(cache._PACKAGE, tmp_path / "kernels", ignore=shutil.ignore_patterns("*.pyc"))
    monkeypatch.setattr(cache, "_PACKAGE", package)
    monkeypatch.setattr(cache, "_source_key", cache._source_key.__wrapped__)
    keys, files = {cache.maker_key(make_interpreter)}, list(package.rglob("*.py"))
    for path in files:
        path.write_bytes(path.read_bytes() + b"#")
        keys.add(cache.maker_key(make_interpreter))
    assert package / "ir" / "bytecode.py" in files and len(keys) == 1 + len(files)


@pytest.mark.parametrize("holder", ["os", "numpy"])
def test_a_large_array_that_outlives_the_modules_ends_quietly(holder):
    script = (
        "import os, sys, numpy; from batchnlp.kernels.runtime import host_arrays\n"
        f"{holder}.kept = host_arrays.aligned_empty((1 << 20,), numpy.dtype(float))\n"
        "sys.kept = host_arrays, numpy"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")


def test_a_large_array_s_memory_is_used_again_only_after_its_last_view():
    def new():
        return aligned_empty((1 << 17, 3), np.dtype(float))

    view = new()[0]
    address, other = address_of(view), new()
    assert address_of(other) != address
    del view
    assert address_of(new()) == address


def test_an_unusable_or_exposed_cache_is_not_used(tmp_path, monkeypatch):
    monkeypatch.setenv("BATCHNLP_CACHE_DIR", str(tmp_path))
    assert cache.cached("key", lambda: b"first") == cache.cached("key", lambda: b"second") == b"first"
    cache.cache_folder().chmod(0o777)
    with pytest.warns(RuntimeWarning, match="other users"):
        assert cache.cached("key", lambda: b"third") == b"third"
    (tmp_path / "file").touch()
    monkeypatch.setenv("BATCHNLP_CACHE_DIR", str(tmp_path / "file"))
    with pytest.warns(RuntimeWarning, match="BATCHNLP_CACHE_DIR"):
        assert cache.cached("key", lambda: b"fourth") == b"fourth"


def test_a_full_disk_leaves_no_entry_and_no_draft(tmp_path, monkeypatch):
    resource = pytest.importorskip("resource")
    monkeypatch.setenv("BATCHNLP_CACHE_DIR", str(tmp_path))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.warns(RuntimeWarning, match="cannot keep kernels"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
        try:
            payload = cache.cached("key", lambda: bytes(1000))
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert payload == bytes(1000) and not list(cache.cache_folder().iterdir())


@pytest.mark.parametrize(("name", "features"), [("haswell", "+avx,+avx2,+fma"), ("x86-64", "")])
def test_other_processors(name, features):
    from llvmlite import binding

    if not binding.get_process_triple().startswith("x86_64") or not binding.get_host_cpu_features().get(
        "avx2"
    ):
        pytest.skip("needs an x86-64 processor with AVX2")
    chosen = (
        "strides and (compiled or interpreted) and (7 or 33) or alignment or two_derivatives and compiled"
    )
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        "-k",
        chosen,
        os.path.dirname(__file__),
    ]
    environment = os.environ | {"NUMBA_CPU_NAME": name, "NUMBA_CPU_FEATURES": features}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-3000:]
