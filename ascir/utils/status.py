"""Reports progress through a logger, so that only the commands know of a terminal."""

import logging

STEPS = logging.getLogger("ascir.progress")


def step(doing: str) -> None:
    STEPS.info("%s", doing)
