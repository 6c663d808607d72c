"""Test reports: JUnit XML, or Vitest's JSON. Exit 0 alone does not show that any test ran."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from xml.etree.ElementTree import ParseError, fromstring

SIZE_LIMIT = 256 << 20
_FAILURE_TAGS = ["failure", "error"]


class CaseResult(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    SKIPPED = "skipped"
    ERROR = "error"
    """It could not be loaded or set up, or the run broke off."""


@dataclass(frozen=True)
class ReportedCase:
    group: str
    name: str
    result: CaseResult
    file: str = ""
    """Where the report says."""


@dataclass(frozen=True)
class TestReport:
    cases: tuple[ReportedCase, ...]

    def counts(self) -> dict[str, int]:
        return {str(result): count for result, count in Counter(case.result for case in self.cases).items()}

    def results_of(self, name: str) -> set[CaseResult]:
        """A name may repeat. It is given alone, or after its class or file."""
        return {
            case.result
            for case in self.cases
            if name in (case.name, f"{case.group}.{case.name}", f"{case.group}::{case.name}")
        }

    def failures(self) -> list[str]:
        return [case.name or "(unnamed)" for case in self.cases if case.result in (CaseResult.FAILED, CaseResult.ERROR)]


def parse(content: bytes) -> TestReport:
    """Raises ValueError for what is not a whole report."""
    try:
        return TestReport(tuple(_parse_vitest(content) if content.lstrip()[:1] == b"{" else _parse_junit(content)))
    except (ParseError, KeyError, TypeError, RecursionError) as error:
        raise ValueError(f"not a JUnit or Vitest report ({error})") from error


def _parse_junit(content: bytes) -> Iterator[ReportedCase]:
    """By the elements, at any depth: Node's runner puts cases outside any suite."""
    root = fromstring(content)
    if root.tag not in ("testsuite", "testsuites"):
        raise ValueError("not a JUnit report")
    for element in root.iter("testcase"):
        name, kinds = element.get("name", ""), {child.tag for child in element}
        if "error" in kinds or not name:  # pytest.exit() leaves a nameless case.
            result = CaseResult.ERROR
        else:
            result = (
                CaseResult.FAILED
                if "failure" in kinds
                else CaseResult.SKIPPED
                if "skipped" in kinds
                else CaseResult.PASSED
            )
        yield ReportedCase(element.get("classname", ""), name, result)
    for suite in root.iter("testsuite"):
        for count, tags in (("tests", ["testcase"]), ("failures", _FAILURE_TAGS), ("errors", _FAILURE_TAGS)):
            if int(suite.get(count) or 0) and all(suite.find(f".//{tag}") is None for tag in tags):
                raise ValueError(f"suite {suite.get('name')} counts {suite.get(count)} {count} and lists none")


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
