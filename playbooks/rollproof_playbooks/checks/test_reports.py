"""Parse test reports, in JUnit XML or Vitest's JSON. Exit code 0 alone does not show that any test ran."""

import codecs
import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from xml.etree.ElementTree import Element, ParseError, fromstring

from pydantic import BaseModel, StrictInt, ValidationError
from pydantic.alias_generators import to_camel

MAX_REPORT_BYTES = 256 << 20
_FAILURE_TAGS = ["failure", "error", "flakyFailure", "flakyError", "rerunFailure", "rerunError", "rerun"]
"""The tags that a suite's count of failures may refer to. A flaky test failed at first, and then passed."""
_NOT_RUN_WORDS = {"disabled", "notrun", "skipped", "suppressed", "ignored", "pending", "todo", "untested"}
_FAILED_WORDS = {"fail", "failed", "failure", "error"}
_CONTROL_BYTES = bytes(code for code in range(32) if code not in b"\t\n\r")
_CONTROL_REFERENCE = re.compile(rb"&#(0*([0-8]|1[124-9]|2\d|3[01])|x0*([0-8bcef]|1[0-9a-f]));", re.IGNORECASE)
_SCRIPT_PATH = re.compile(r"(\S+|/.+|.+[._-](test|spec))\.[cm]?[jt]sx?")
_NOT_A_REPORT = "not a JUnit or Vitest report"


class CaseResult(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    SKIPPED = "skipped"
    ERROR = "error"
    """The test could not be loaded or set up, or the run was aborted."""


@dataclass(frozen=True)
class ReportedCase:
    """One test in a report."""

    group: str
    """The JUnit class name, or the titles of the Vitest suites around the test."""
    name: str
    result: CaseResult
    file: str = ""
    """The test's file, if the report gives it."""


@dataclass(frozen=True)
class TestReport:
    cases: tuple[ReportedCase, ...]

    def counts(self) -> dict[str, int]:
        """Return the number of tests with each result."""
        return {str(result): count for result, count in Counter(case.result for case in self.cases).items()}

    def results_of(self, name: str) -> set[CaseResult]:
        """Return the results of every test with this name. The name may be prefixed with the test's class or file."""
        return {
            case.result
            for case in self.cases
            if name in (case.name, f"{case.group}.{case.name}", f"{case.group}::{case.name}")
        }

    def failures(self) -> list[str]:
        """Return the names of the tests that failed or had an error."""
        return [case.name or "(unnamed)" for case in self.cases if case.result in (CaseResult.FAILED, CaseResult.ERROR)]


class _VitestModel(BaseModel, alias_generator=to_camel, defer_build=True):
    """The base of the models for Vitest's JSON. They hold only the keys that Rollproof reads."""


class _VitestTest(_VitestModel):
    ancestor_titles: list[str]
    title: str | None
    status: str | None


class _VitestFile(_VitestModel):
    name: str | None = None
    status: str | None
    assertion_results: list[_VitestTest]


class _VitestReport(_VitestModel):
    num_total_tests: StrictInt
    test_results: list[_VitestFile]


def parse(content: bytes) -> TestReport:
    """Parse a report in either format. Raise ValueError if the content is not a complete report."""
    content = content.removeprefix(codecs.BOM_UTF8)
    is_json = content.lstrip().startswith(b"{")
    return TestReport(tuple(_parse_vitest(content) if is_json else _parse_junit(content)))


def _parse_junit(content: bytes) -> Iterator[ReportedCase]:
    """Yield every <testcase> at any depth, because Node's runner puts cases outside any suite."""
    if not content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        # XML forbids control characters, but runners copy them from a test's output, such as its colour codes.
        content = _CONTROL_REFERENCE.sub(b"", content.translate(None, _CONTROL_BYTES))
    try:
        root = fromstring(content)
    except (ParseError, LookupError) as error:  # An unknown encoding raises LookupError.
        raise ValueError(f"{_NOT_A_REPORT} ({error})") from error
    if root.tag not in ("testsuite", "testsuites"):
        raise ValueError("not a JUnit report")
    node_files = {case for case in root.findall("testcase") if root.tag == "testsuites" and _is_node_file(case)}
    for element in root.iter("testcase"):
        result = _read_junit_result(element)
        if element in node_files:
            if result is not CaseResult.FAILED:
                continue
            result = CaseResult.ERROR
        yield ReportedCase(element.get("classname", ""), element.get("name", ""), result)
    for suite in root.iter("testsuite"):
        for attribute, tags in (("tests", ["testcase"]), ("failures", _FAILURE_TAGS), ("errors", _FAILURE_TAGS)):
            if int(suite.get(attribute) or 0) and all(suite.find(f".//{tag}") is None for tag in tags):
                raise ValueError(f"suite {suite.get('name')} counts {suite.get(attribute)} {attribute} and lists none")


def _is_node_file(case: Element) -> bool:
    """Return whether a case stands for a whole file. Node lists one if the file has no test, or could not be loaded."""
    return case.get("classname") == "test" and _SCRIPT_PATH.fullmatch(case.get("name", "")) is not None


def _read_junit_result(case: Element) -> CaseResult:
    tags = {child.tag for child in case}
    statuses = {case.get("status", "").lower(), case.get("result", "").lower()}
    if case.find("skipped[@type='todo']") is not None:  # A todo may fail without failing the run.
        return CaseResult.SKIPPED
    if "error" in tags or not case.get("name"):  # pytest.exit() leaves a nameless case.
        return CaseResult.ERROR
    if "failure" in tags or statuses & _FAILED_WORDS:
        return CaseResult.FAILED
    if (tags | statuses) & _NOT_RUN_WORDS:
        return CaseResult.SKIPPED
    return CaseResult.PASSED


def _parse_vitest(content: bytes) -> Iterator[ReportedCase]:
    report = _load_vitest_report(content)
    listed = sum(len(file.assertion_results) for file in report.test_results)
    if listed != report.num_total_tests:
        raise ValueError(f"it counts {report.num_total_tests} tests and lists {listed}")
    for file in report.test_results:
        path = file.name or ""
        for test in file.assertion_results:
            yield ReportedCase(" ".join(test.ancestor_titles), test.title or "", _read_vitest_result(test), path)
        # A file that could not be loaded fails without any failed test.
        if file.status == "failed" and all(test.status != "failed" for test in file.assertion_results):
            if "name" not in file.model_fields_set:
                raise ValueError(f"{_NOT_A_REPORT} (a failed file has no name)")
            yield ReportedCase("", path, CaseResult.ERROR, path)


def _load_vitest_report(content: bytes) -> _VitestReport:
    try:
        # The json module accepts a lone surrogate in a title or a message, which pydantic's own parser refuses.
        return _VitestReport.model_validate(json.loads(content))
    except ValidationError as error:
        problem = error.errors()[0]
        location = ".".join(map(str, problem["loc"]))
        raise ValueError(f"{_NOT_A_REPORT} ({location}: {problem['msg']})") from error
    except RecursionError as error:
        raise ValueError(f"{_NOT_A_REPORT} ({error})") from error


def _read_vitest_result(test: _VitestTest) -> CaseResult:
    if test.status == "passed":
        return CaseResult.PASSED
    if test.status == "failed":
        return CaseResult.FAILED
    return CaseResult.SKIPPED
