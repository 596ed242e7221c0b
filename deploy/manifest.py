"""Writes deploy/guardian.yaml from the chart. Run by `make manifest`."""

import re
import subprocess
from pathlib import Path

from sandbox import tools

FILE = Path(__file__).with_name("guardian.yaml")
_HEAD = """\
# Made from deploy/chart by `make manifest`. Create the namespace helm-guardian first, and put in your own image.
# The namespace holds the guardian's memory. It is left out so that `kubectl delete -f` spares it.
"""
_HELMS_OWN = re.compile(r"^(# Source: .*| *(app\.kubernetes\.io/managed-by|helm\.sh/chart): .*)?\n", re.MULTILINE)


def generate() -> str:
    command = ["template", "helm-guardian", FILE.with_name("chart"), "--namespace=helm-guardian"]
    rendered = subprocess.run(
        [tools.install().helm[4], *command], check=True, stdout=subprocess.PIPE, text=True, env={}
    )
    return _HEAD + _HELMS_OWN.sub("", rendered.stdout)


if __name__ == "__main__":
    FILE.write_text(generate())
