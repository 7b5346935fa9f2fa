"""Benchmarks, and the workloads and counters that the tests share with them."""
