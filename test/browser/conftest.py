"""One Chromium and two report pages, which are opened as files or from a local server."""

import functools
import http.server
import shutil
import threading

import pytest
import torch
import transformers
from playwright.sync_api import sync_playwright

from ascir.compiler.building import build
from ascir.import_fx import import_with_state
from ascir.rewrite import Options
from ascir.targets.catalog import find_target
from ascir.tools.page import Recorder
from benchmarks.workloads.ranker import ranker

WIDE = {"width": 1280, "height": 800}


def llama():
    config = transformers.LlamaConfig(
        vocab_size=1000,
        hidden_size=256,
        intermediate_size=688,
        num_hidden_layers=6,
        num_attention_heads=4,
        num_key_value_heads=2,
        use_cache=False,
    )
    return transformers.LlamaForCausalLM(config).half().eval(), (torch.zeros(1, 128).long(),)


@pytest.fixture(scope="session")
def tab():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        pytest.exit("these tests need chromium on PATH; on Debian, `apt install chromium`", 1)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=["--disable-gpu"])
        yield browser.new_page(viewport=WIDE)
        browser.close()


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    folder, target = tmp_path_factory.mktemp("pages"), find_target("ascend910b")
    for name, given in {"llama": llama(), "ranker": ranker(dtype=torch.float16)}.items():
        recorder, imported = Recorder(target), import_with_state(torch.export.export(*given))
        artifact = build(imported, target, Options(), recorder.observe)
        html = recorder.render(name, artifact.source, artifact.report)
        (folder / f"{name}.html").write_text(html, encoding="utf-8")
    return folder


@pytest.fixture
def site(request, folder):
    if getattr(request, "param", "file") == "file":
        yield folder.as_uri()
        return
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def visit(tab, site):
    """Opens a page at an address. A script error fails the test."""
    errors = []

    def record(error):
        errors.append(error)

    def visit(name, address="", viewport=WIDE):
        tab.set_viewport_size(viewport)
        tab.goto(f"{site}/{name}.html#{address}")
        tab.wait_for_selector("header nav")
        return tab

    tab.on("pageerror", record)
    yield visit
    tab.remove_listener("pageerror", record)
    assert not errors
