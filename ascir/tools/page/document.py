"""Packs data, style and script into one HTML file.

The data goes in as gzip in base64, and the script only ever makes text nodes of it. So nothing from
the model is parsed as markup, and the page's own policy forbids any request.
"""

import base64
import gzip
import hashlib
import json
import string
from collections.abc import Mapping
from importlib import resources
from typing import Any

_SHARED = ("dom", "address", "code")
_SCRIPTS = (*_SHARED, "summary", "graph", "detail", "remarks", "passes", "kernels", "main")


def _asset(name: str) -> str:
    return resources.files("ascir.tools.page").joinpath(name).read_text(encoding="utf-8")


def document(title: str, data: Mapping[str, Any]) -> str:
    script = "\n".join(_asset(f"{name}.js") for name in _SCRIPTS)
    packed = json.dumps({"title": title, **data}, separators=(",", ":")).encode()
    return string.Template(_asset("page.html")).substitute(
        style=_asset("page.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        data=base64.b64encode(gzip.compress(packed, 6, mtime=0)).decode(),
    )
