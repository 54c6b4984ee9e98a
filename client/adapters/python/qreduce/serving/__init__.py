"""Plug-ins for inference engines. See docs/serving.md."""

import os


def is_on() -> bool:
    return os.environ.get("QREDUCE_SERVE", "").strip().lower() in ("1", "on", "true", "yes")
