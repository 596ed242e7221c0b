import pytest

from guardian.helm.codec import BadRecord
from guardian.helm.objects import require_one_reading

MAP = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: hunter2\n"
JSON = '{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "hunter2"}}'
PLACES = pytest.mark.parametrize("place", [lambda part: part, lambda part: {"hooks": [{}, part]}], ids=["top", "hook"])


@PLACES
@pytest.mark.parametrize(
    "part",
    [
        {},
        {"manifest": None},
        {"manifest": ""},
        {"manifest": MAP},
        {"manifest": f"---\n# Source: a.yaml\n{MAP}---\n# Source: b.yaml\n{MAP}"},
        {"manifest": f"{MAP}--- # next\n{MAP}---"},
        {"manifest": f"---\n{MAP}---\n{MAP}".replace("\n", "\r\n")},
        {"manifest": f"---\n---\n{MAP}"},
        {"manifest": f"{MAP}data:\n  file: |\n    ---\n    a: b\n"},
        {"manifest": f"\n {JSON}\n"},
        {"manifest": f"---\n# Source: a.json\n{JSON}\n"},
        {"apply_method": "ssa", "config": {"Upper": 1, "é": 2}},
    ],
)
def test_what_helm_writes_has_one_reading(place, part):
    require_one_reading(place(part))


@PLACES
@pytest.mark.parametrize(
    "part",
    [
        pytest.param({"manifest": "", "Manifest": MAP}, id="a key in another case"),
        pytest.param({"HOOKS": []}, id="a key in capitals"),
        pytest.param({"manife\u017ft": MAP}, id="a letter that Go folds to s"),
        pytest.param({"manifest": f"{MAP}--- {JSON}\n"}, id="an object on the separator's line"),
        pytest.param({"manifest": f"{MAP}---{MAP}"}, id="a glued separator"),
        pytest.param({"manifest": f"---{MAP}"}, id="a glued first separator"),
        pytest.param({"manifest": f"{MAP}----\n{MAP}"}, id="a long separator"),
        pytest.param({"manifest": f"{JSON}\n{JSON}"}, id="two JSON objects"),
        pytest.param({"manifest": f" {JSON}\n---\n{MAP}"}, id="JSON and then YAML"),
        pytest.param({"manifest": '{"a":' * 100_000}, id="endless JSON"),
    ],
)
def test_what_helm_could_read_otherwise_is_refused_without_being_quoted(place, part):
    with pytest.raises(BadRecord, match=r"^the record is not in the form that Helm writes$"):
        require_one_reading(place(part))
