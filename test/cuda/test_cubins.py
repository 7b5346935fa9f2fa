"""The kernels that the main suite generated for `cuda` build for sm_90, which needs no GPU."""

from recorded_kernels import recorded_kernels, sample_of

from ascir.toolchain import cuda


def test_recorded_kernels_build(request, tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    kernels = recorded_kernels("cuda")
    assert len(kernels) > 100, "run the main suite first: it records the kernels"
    chosen = kernels if request.config.getoption("whole") else sample_of(kernels)
    verdicts = {kernel.text: cuda.check_kernel(kernel) for kernel in chosen}
    assert not {text: verdict.faults for text, verdict in verdicts.items() if verdict.faults}
