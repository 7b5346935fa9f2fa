"""Every private or experimental name of torch that ascir uses, in one file for each subject.

When a release of torch moves one, this is the place to follow it. Most are bound and not wrapped,
so they cost nothing per call. Only `symbolic_shapes` and `dynamo` load more than `import torch`.
"""
