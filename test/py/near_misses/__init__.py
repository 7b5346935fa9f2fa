"""Programs that look like a fusion's pattern and are not.

Each case returns a function and its arguments, built afresh. Their strides and offsets matter.
"""

import inspect

from near_misses import layers, programs, ranking

CASES = {
    name: case
    for module in (ranking, layers, programs)
    for name, case in inspect.getmembers(module, inspect.isfunction)
    if case.__module__ == module.__name__
}
