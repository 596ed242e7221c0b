"""The fast reader either gives the YAML parser's answer or gives none."""

import random
from pathlib import Path

import pytest

from guardian.helm import manifest
from guardian.helm.document import BadManifest, NodeBudget, read_as_text
from guardian.helm.manifest import declared_objects
from guardian.helm.simple_yaml import read_simple

TEMPLATES = sorted((Path(__file__).parents[1] / "data/oddities").glob("**/*.yaml"))
ORDINARY = """---
# Source: web/templates/service.yaml
apiVersion: v1
kind: Service  # a comment
metadata:
  name: "web"
  namespace: 'edge'

  labels:
    helm.sh/chart: web-1.0.0+build
    app.kubernetes.io/version: "1.16.0"
  annotations:
      helm.sh/resource-policy: keep
      docs: see https://example.invalid/a#b
spec:
  ports: [{port: 80}]
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: system:web
  annotations: {}
"""
KEYS = ["a", "b", "name", "a.b/c-d", "1", "_"]
VALUES = [
    "",
    "",
    "",
    " x",
    "  a b",
    " a:b",
    " a#b",
    " a #b",
    ' "a: #b"',
    " 'a\"'",
    ' ""',
    " {}",
    " null",
    " 'null'",
    " # c",
]
ODD = [
    *" \t\r\n:#'\"\\-?,[]{}&*!|>%@`~<=.\x00\x7f\x85\u2028\ufeffé",
    ": ",
    " #",
    "null",
    "---",
    "...",
    "\n  ",
    "x" * 1100,
]


def random_document(rng: random.Random) -> str:
    source, indent = "", 0
    for _ in range(rng.randint(1, 6)):
        value = rng.choice(VALUES)
        source += f"{' ' * indent}{rng.choice(KEYS)}:{value}\n" + rng.choice(["", "", "", "\n", "  \n", " # c\n"])
        indent = rng.choice([indent, 0, max(0, indent - 2)]) if value else indent + rng.choice([0, 1, 2, 2])
    for _ in range(rng.randint(0, 2)):
        at = rng.randint(0, len(source))
        source = source[:at] + rng.choice(ODD) + source[at + rng.randint(0, 1) :]
    return source


def test_the_fast_reader_agrees_with_the_parser_whenever_it_answers():
    rng, answered = random.Random(0), 0
    for _ in range(20_000):
        source = random_document(rng)
        if (found := read_simple(source, NodeBudget())) is not None:
            answered += 1
            assert found == read_as_text(source), source
    assert answered > 5000


def test_ordinary_headings_do_not_need_the_parser(monkeypatch):
    expected = declared_objects(ORDINARY, quick=False)
    monkeypatch.delattr(manifest, "read_as_text")
    assert declared_objects(ORDINARY) == expected


def outcome(source: str) -> object:
    try:
        return declared_objects(source)
    except BadManifest as error:
        return str(error)


@pytest.mark.parametrize("template", TEMPLATES, ids=lambda template: template.stem)
def test_an_oddity_reads_the_same_with_and_without_the_fast_reader(template, monkeypatch):
    source = f"---\n# Source: a.yaml\n{template.read_bytes().decode()}\n"
    fast = outcome(source)
    monkeypatch.setattr(manifest, "read_simple", lambda source, budget: None)
    assert fast == outcome(source)
