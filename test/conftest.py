"""pytest finds options only this near the root when it is run with no path."""


def pytest_addoption(parser):
    parser.addoption(
        "--device",
        choices=("cpu", "npu", "cuda"),
        default="cpu",
        help="run the numeric suite on a real device in place of the simulator",
    )
    parser.addoption("--soc", default="ascend910b", help="the Ascend target to simulate")
