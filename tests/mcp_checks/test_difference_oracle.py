"""If a schema change refuses an input that was valid, or allows a result that was not, the comparison says breaking."""

import itertools

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from rollproof_playbooks.mcp_schema import difference

pytestmark = pytest.mark.quick

SCALARS = [
    {"type": "string"},
    {"type": "integer"},
    {"type": "number"},
    {"type": "null"},
    {"type": ["string", "integer"]},
    {"const": "a"},
    {"type": "string", "enum": ["a", "b"]},
    {"enum": ["a", 1]},
    {"enum": [True]},
    {"type": "integer", "minimum": 1},
    {"type": "string", "maxLength": 1},
]
SCALAR_VALUES = ["a", "b", "long", 0, 1, 1.5, True, None]
OBJECT_VALUES = [
    {key: value for key, value in zip("xy", pair, strict=True) if value != "absent"}
    for pair in itertools.product([*SCALAR_VALUES, "absent"], repeat=2)
]


def an_object(x, y, required=()):
    return {"type": "object", "properties": {"x": x, "y": y}, "required": list(required)}


SCALAR = st.sampled_from(SCALARS)
BRANCH = SCALAR | st.builds(an_object, SCALAR, SCALAR, st.sets(st.sampled_from("xy")).map(sorted))
BRANCHES = st.lists(BRANCH, min_size=1, max_size=3)


@st.composite
def edited_unions(draw):
    old = draw(BRANCHES)
    new = list(old)
    index = draw(st.integers(0, len(old) - 1))
    if "properties" in old[index] and draw(st.booleans()):
        new[index] = old[index] | {"properties": old[index]["properties"] | {"x": draw(SCALAR)}}
    else:
        new[index : index + draw(st.integers(0, 1))] = [draw(BRANCH)]
    return old, new


def is_breaking(key, old, new):
    tools = ([{"name": "t", key: {"type": "object", "properties": {"v": {"anyOf": union}}}}] for union in (old, new))
    return any(change.kind == "breaking" for change in difference.compare_tool_lists(*tools))


@settings(max_examples=600)
@given(edited_unions())
@example(([SCALARS[0], SCALARS[1]], [SCALARS[5], SCALARS[1]]))
def test_no_break_inside_a_union_is_missed(unions):
    old, new = unions
    was_valid, is_valid = (Draft202012Validator({"anyOf": union}).is_valid for union in unions)
    values = [*SCALAR_VALUES, *OBJECT_VALUES]

    if any(was_valid(value) and not is_valid(value) for value in values):
        assert is_breaking("inputSchema", old, new)
    if any(is_valid(value) and not was_valid(value) for value in values):
        assert is_breaking("outputSchema", old, new)


@given(BRANCHES, st.randoms())
def test_the_order_of_a_unions_branches_breaks_nothing(branches, random):
    shuffled = random.sample(branches, len(branches))

    assert not is_breaking("inputSchema", branches, shuffled)
    assert not is_breaking("outputSchema", branches, shuffled)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ([{"enum": ["a", "b"]}], [{"type": "string", "const": "a"}, {"const": "b"}]),
        ([{"type": "string"}], [{"type": "string", "minLength": 0}]),
        ([{"type": "object"}], [{"type": "object", "propertyNames": {"type": "string"}}]),
        ([{"type": ["string", "integer"]}], [{"type": "string"}, {"type": "integer"}]),
    ],
)
def test_another_spelling_breaks_nothing(old, new):
    assert not is_breaking("inputSchema", old, new)
    assert not is_breaking("outputSchema", old, new)
