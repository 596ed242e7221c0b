"""The fast reader either gives the YAML parser's answer or gives none."""

import random
from pathlib import Path

import pytest

from guardian.helm import manifest
from guardian.helm.document import BadManifest, read_as_text
from guardian.helm.manifest import declared_objects, read_plain_heading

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
NAMES = ["web", "a.b-c", "system:web", "1", "null", '"web"', "'web'", "'null'", "a:", "web # c"]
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
    top = rng.sample(["apiVersion: apps/v1", f"kind: {rng.choice(NAMES)}"], 2)
    metadata = [
        [f"  {key}: {rng.choice(NAMES)}"] for key in ("name", *rng.choices(["name", "namespace"], k=rng.randint(0, 1)))
    ]
    for key in rng.choices(["labels", "annotations"], k=rng.randint(0, 2)):
        pairs = (f"    {rng.choice(['name', 'a.b/c-d'])}:{rng.choice(VALUES)}" for _ in range(rng.randint(0, 2)))
        metadata.append([f"  {key}:", *pairs])
    rng.shuffle(metadata)
    lines = [*top, "metadata:", *(line for block in metadata for line in block)]
    source = "".join(f"{line}\n" + rng.choice(["", "", "", "\n", "  \n", " # c\n"]) for line in lines)
    for _ in range(rng.randint(0, 2)):
        at = rng.randint(0, len(source))
        source = source[:at] + rng.choice(ODD) + source[at + rng.randint(0, 1) :]
    return source


def test_the_fast_reader_agrees_with_the_parser_whenever_it_answers():
    rng, answered = random.Random(0), 0
    for _ in range(20_000):
        source = random_document(rng)
        if heading := read_plain_heading(source):
            answered += 1
            parsed = read_as_text(source[: heading.length])
            metadata = parsed["metadata"]
            assert heading[:4] == (
                parsed["apiVersion"],
                parsed["kind"],
                metadata.get("namespace", ""),
                metadata["name"],
            ), source
    assert answered > 2000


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
    monkeypatch.setattr(manifest, "read_plain_heading", lambda source: None)
    assert fast == outcome(source)
