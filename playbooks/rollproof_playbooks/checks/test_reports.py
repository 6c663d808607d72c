"""Parse test reports, in JUnit XML or Vitest's JSON. Exit code 0 alone does not show that any test ran."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from xml.etree.ElementTree import Element, ParseError, fromstring

SIZE_LIMIT = 256 << 20
_FAILURE_TAGS = ["failure", "error"]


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


def parse(content: bytes) -> TestReport:
    """Parse a report in either format. Raise ValueError if the content is not a complete report."""
    try:
        return TestReport(tuple(_parse_vitest(content) if content.lstrip()[:1] == b"{" else _parse_junit(content)))
    except (ParseError, KeyError, TypeError, RecursionError) as error:
        raise ValueError(f"not a JUnit or Vitest report ({error})") from error


def _parse_junit(content: bytes) -> Iterator[ReportedCase]:
    """Yield every <testcase> at any depth, because Node's runner puts cases outside any suite."""
    root = fromstring(content)
    if root.tag not in ("testsuite", "testsuites"):
        raise ValueError("not a JUnit report")
    for element in root.iter("testcase"):
        yield ReportedCase(element.get("classname", ""), element.get("name", ""), _read_junit_result(element))
    for suite in root.iter("testsuite"):
        for attribute, tags in (("tests", ["testcase"]), ("failures", _FAILURE_TAGS), ("errors", _FAILURE_TAGS)):
            if int(suite.get(attribute) or 0) and all(suite.find(f".//{tag}") is None for tag in tags):
                raise ValueError(f"suite {suite.get('name')} counts {suite.get(attribute)} {attribute} and lists none")


def _read_junit_result(case: Element) -> CaseResult:
    tags = {child.tag for child in case}
    if "error" in tags or not case.get("name"):  # pytest.exit() leaves a nameless case.
        return CaseResult.ERROR
    if "failure" in tags:
        return CaseResult.FAILED
    if "skipped" in tags:
        return CaseResult.SKIPPED
    return CaseResult.PASSED


def _parse_vitest(content: bytes) -> Iterator[ReportedCase]:
    report = json.loads(content)
    results = {"passed": CaseResult.PASSED, "failed": CaseResult.FAILED}
    listed = 0
    for file in report["testResults"]:
        tests = file["assertionResults"]
        listed += len(tests)
        for test in tests:
            result = results.get(test["status"], CaseResult.SKIPPED)
            yield ReportedCase(" ".join(test["ancestorTitles"]), test["title"], result, file.get("name", ""))
        if file["status"] == "failed" and all(test["status"] != "failed" for test in tests):
            yield ReportedCase("", file["name"], CaseResult.ERROR, file["name"])
    if listed != report["numTotalTests"]:
        raise ValueError(f"it counts {report['numTotalTests']} tests and lists {listed}")
