"""The persistent cache."""

import concurrent.futures
import errno
import os
import signal
import subprocess
import sys
import time

import pytest
import torch
from harness import assert_close, export

import ascir
from ascir.compiler import driver
from ascir.runtime import c_library, devices
from ascir.runtime import cache as entries
from ascir.transforms.fuse_patterns import adding_patterns
from examples.snake import snake


def chain(x, scale=2.0):
    return (x * scale + 1).relu().tanh()


X = torch.randn(4, 8)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ASCIR_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def work(monkeypatch):
    """What was translated or built, and so was not found."""
    done = []
    for module, name in ((driver, "compile_module"), (c_library, "_build")):
        original = getattr(module, name)

        def counted(*args, original=original, name=name):
            done.append(name)
            return original(*args)

        monkeypatch.setattr(module, name, counted)
    return done


def compile_and_run():
    compiled = ascir.compile(export(chain, X))
    assert_close(compiled(X), chain(X))
    return compiled


def test_a_second_compile_does_no_work(work):
    first, second = compile_and_run(), compile_and_run()
    assert work == ["compile_module", "_build"]
    assert (second.source, second.report) == (first.source, first.report)


def test_other_weights_use_the_same_entry(work):
    for _ in range(2):
        model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.ReLU())
        assert_close(ascir.compile(export(model, X))(X), model(X))
    assert work.count("compile_module") == 1


def test_whatever_changes_the_output_changes_the_key(work):
    ascend = {"target": "ascend910b", "simulate": True}
    variants = [
        (export(chain, X), {}),
        (export(chain, X, 0.0), {}),
        (export(chain, X, -0.0), {}),
        (export(chain, X.half()), {}),
        (export(chain, X.t().contiguous().t()), {}),
        (export(chain, X, dynamic=({0: torch.export.Dim("n")},)), {}),
        (export(chain, X, dynamic=({0: torch.export.Dim("n", max=9)},)), {}),
        (export(chain, X), {"fast_math": True}),
        (export(chain, X), {"disable": ["generated_kernel"]}),
        (export(chain, X), ascend),
        (export(chain, X), {**ascend, "target": "ascend910b1"}),
    ]
    for program, options in variants * 2:
        ascir.compile(program, **options)
    assert work.count("compile_module") == len(variants)


def test_another_processor_or_ascir_misses(work, monkeypatch):
    compile_and_run()
    monkeypatch.setattr(c_library, "_processor", lambda: "x86_64 flags: sse2")
    compile_and_run()
    monkeypatch.setattr(driver, "_compiler_digest", lambda: "edited")
    compile_and_run()
    assert work == ["compile_module", "_build", "_build", "compile_module"]


def test_a_users_pattern_is_never_cached(work, monkeypatch):
    for _ in range(2):
        ascir.compile(export(chain, X), rules=[snake])
    with adding_patterns([snake]):
        for _ in range(2):
            ascir.compile(export(chain, X))
    assert work.count("compile_module") == 4


@pytest.mark.parametrize(
    "damage",
    [lambda data: data[: len(data) // 2], lambda data: b"", lambda data: data[:99] + data[98:-1]],
    ids=["cut", "empty", "shifted"],
)
def test_a_damaged_entry_is_made_again(cache, work, damage):
    compile_and_run()
    for entry in cache.iterdir():
        whole = entry.read_bytes()
        entry.unlink()  # This process has the library mapped.
        entry.write_bytes(damage(whole))
    compile_and_run()
    compile_and_run()
    assert work == ["compile_module", "_build"] * 2


def test_an_unwritable_cache_warns(cache):
    cache.write_text("a file where the folder should be")
    with pytest.warns(UserWarning, match="cannot write to the cache"):
        compile_and_run()


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_a_full_or_read_only_disk(cache, work, monkeypatch, code):
    def fail(*args):
        raise OSError(code, os.strerror(code))

    compile_and_run()
    before = set(cache.iterdir())
    monkeypatch.setattr(os, "replace", fail)
    monkeypatch.setattr(os, "utime", fail)
    compile_and_run()
    assert len(work) == 2
    with pytest.warns(UserWarning, match=os.strerror(code)):
        assert_close(ascir.compile(export(chain, X, 3.0))(X, 3.0), chain(X, 3.0))
    assert set(cache.iterdir()) == before


WRITER = """
import itertools, sys
from ascir.runtime import cache
for turn in itertools.count():
    cache.store(sys.argv[1], bytes([turn % 256]) * 2_000_000)
"""


def test_writers_race_and_are_killed():
    name = entries.entry_name("contended", ".so")
    writers = [subprocess.Popen([sys.executable, "-c", WRITER, name]) for _ in range(3)]
    try:
        while entries.fetch(name) is None:
            assert all(writer.poll() is None for writer in writers)
        for writer in writers:
            for _ in range(10):
                content = entries.fetch(name)
                assert content == content[:1] * 2_000_000
            writer.send_signal(signal.SIGKILL)
    finally:
        for writer in writers:
            writer.kill()
            writer.wait()
    assert len(entries.fetch(name)) == 2_000_000


def test_several_threads_compile_at_once():
    program = export(chain, X)
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: ascir.compile(program)(X), range(4)))
    assert_close(results, [chain(X)] * 4)


def test_old_entries_go_and_other_files_stay(cache, monkeypatch):
    old, recent, killed, new, alike = (entries.entry_name(key, ".so") for key in "abcde")
    ages = {old: 9, recent: 1, f"{killed}.x1.partial": 3, "notes.txt": 99, alike: 99}
    for name in (old, recent):
        entries.store(name, bytes(68))
    for name, days in ages.items():
        if name not in (old, recent):
            (cache / name).write_bytes(bytes(100))
        os.utime(cache / name, (0, time.time() - days * 86400))
    monkeypatch.setattr(entries, "_MAX_BYTES", 250)
    entries._prune_once.cache_clear()
    entries.store(new, b"")
    assert {path.name for path in cache.iterdir()} == {recent, new, "notes.txt", alike}


@pytest.mark.parametrize(("place", "mode"), [(".", 0o777), (".", 0o1777), ("..", 0o757)])
def test_a_cache_that_others_may_write_is_not_used(cache, work, place, mode):
    compile_and_run()
    (cache / place).chmod(mode)
    with pytest.warns(UserWarning, match="other users may write"):
        compile_and_run()
    assert work == ["compile_module", "_build"] * 2


def test_an_entry_that_others_may_write_is_made_again(cache, work):
    compile_and_run()
    for entry in cache.iterdir():
        entry.chmod(0o666)
    compile_and_run()
    compile_and_run()
    assert work == ["compile_module", "_build"] * 2


def test_no_kernel_comes_from_a_triton_cache_that_others_may_write(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    devices.require_triton("cuda")
    tmp_path.chmod(0o777)
    with pytest.raises(ascir.AscirError, match="other users may write"):
        devices.require_triton("cuda")
