"""A platform on which vLLM runs without any of its compiled code.

The engine, scheduler, model runner, loaders and models are vLLM's own. This adds paged attention
in plain torch, and Python for the runner's C++ routines. It decodes greedily, whatever is asked.
vLLM finds it through the `dist-info` folder beside it, once their parent is on PYTHONPATH.
"""


def register():
    return "cpu_platform.platform.CpuPlatform"
