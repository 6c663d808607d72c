"""Rules of the source's layout that import-linter cannot check."""

import ast
from collections import Counter
from pathlib import Path

import pytest

pytestmark = pytest.mark.quick


TOP = Path(__file__).parents[1]
SOURCES = sorted(TOP.glob("*/rollproof_*/**/*.py"))
MAX_LINES = 300


def test_no_source_file_is_too_long():
    assert SOURCES
    assert [path.name for path in SOURCES if len(path.read_text().splitlines()) > MAX_LINES] == []


def test_no_two_public_classes_have_the_same_name():
    classes = [node for path in SOURCES for node in ast.parse(path.read_text()).body if isinstance(node, ast.ClassDef)]
    counts = Counter(node.name for node in classes if not node.name.startswith("_"))

    assert counts
    assert [name for name, count in counts.items() if count > 1] == []
