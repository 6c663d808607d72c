"""Run the checks over a snapshot, and turn what they report into findings for the hosts that matter."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from rollproof_playbooks.mcp_schema.lint import names, schemas
from rollproof_playbooks.mcp_schema.lint.rules import HOST_TITLES, Rule, Violation, load_rules
from rollproof_playbooks.mcp_schema.snapshot import ProblemKind, Snapshot
from rollproof_playbooks.playbook.servers import SchemaSettings
from rollproof_playbooks.surface_details import Effect, Level, LintFinding
from rollproof_runtime.client.exchange import PROMPT_PREFIX, RESOURCE_PREFIX

_MAX_TOOLS = 128
_CONSEQUENCES = {
    Effect.SERVER_LOST: "The whole server is lost in {}.",
    Effect.REJECTED: "It is refused by {}.",
    Effect.DROPPED: "The tool is dropped by {}.",
    Effect.NOT_REACHED: "The tool is not seen by {}.",
    Effect.ALTERED: "The tool is changed by {}.",
}


def lint(snapshot: Snapshot, settings: SchemaSettings, earlier: Sequence[Snapshot] = ()) -> list[LintFinding]:
    """Return the findings, errors first. Each says whether it is new since the first of the earlier surfaces."""
    known = {_identify(finding) for surface in earlier[:1] for finding in _find(surface, settings.hosts)}
    findings = []
    for finding in _find(snapshot, settings.hosts):
        waivers = {finding.rule, finding.waiver, f"{finding.waiver}:{finding.path}"}
        is_new = _identify(finding) not in known if earlier else None
        findings.append(finding.model_copy(update={"waived": not waivers.isdisjoint(settings.allow), "is_new": is_new}))
    return sorted(findings, key=lambda finding: (finding.level, finding.rule))


def is_unreadable(finding: LintFinding) -> bool:
    """Tell whether a finding is an answer that a strict client cannot read, or the lack of the list of tools."""
    return load_rules()[finding.rule].unreadable or (finding.rule, finding.path) == ("unanswered-list", "tools/list")


def _identify(finding: LintFinding) -> tuple[object, ...]:
    return finding.rule, finding.level, finding.tool, finding.path, finding.hosts


def _find(snapshot: Snapshot, hosts: Collection[str]) -> Iterator[LintFinding]:
    for violation in dict.fromkeys(_check(snapshot)):
        rule = load_rules()[violation.rule]
        effects = rule.effects.copy()
        for case in violation.cases:
            effects |= rule.cases[case]
        selected = {host: effect for host, effect in effects.items() if not hosts or host in hosts}
        losses = {host: effect for host, effect in selected.items() if effect.level is Level.ERROR}
        changes = {host: effect for host, effect in selected.items() if host not in losses}
        if losses or rule.protocol:
            yield _create_finding(violation, rule, Level.ERROR, losses)
        elif any(host in hosts for host in rule.passed_on_by):  # Whether it fails depends on the user's model.
            changes |= {host: effect for host, effect in effects.items() if effect is Effect.REJECTED}
        if changes or not (effects or rule.protocol):
            yield _create_finding(violation, rule, Level.WARNING, changes)


def _create_finding(violation: Violation, rule: Rule, level: Level, effects: dict[str, Effect]) -> LintFinding:
    sentences = [rule.problem.format(detail=violation.detail)]
    for effect, template in _CONSEQUENCES.items():
        if titles := [HOST_TITLES[host] for host in effects if effects[host] is effect]:
            *others, last = titles
            sentences.append(template.format(f"{', '.join(others)} and {last}" if others else last))
    return LintFinding(
        rule=violation.rule,
        level=level,
        tool=violation.tool,
        path=violation.path,
        hosts=tuple(effects),
        message=f"{' '.join(sentences)} Fix: {rule.fix.format()}",
        effects=effects,
    )


def _check(snapshot: Snapshot) -> Iterator[Violation]:
    for tools in filter(None, (snapshot.tools + (snapshot.conditional_tools or ()), snapshot.legacy_tools)):
        yield from names.check_names([tool["name"] for tool in tools])
        for tool in tools:
            yield from schemas.check_tool(tool)
    for name, count in Counter(prompt["name"] for prompt in snapshot.prompts or ()).items():
        if count > 1:
            yield Violation("duplicate-name", PROMPT_PREFIX + name, "name", count)
    yield from _check_answers(snapshot)
    if snapshot.tools and snapshot.capabilities is not None and "tools" not in snapshot.capabilities:
        yield Violation("undeclared-tools", None, "capabilities")
    if len(snapshot.tools) > _MAX_TOOLS:
        yield Violation("tool-count", None, "tools/list", f"{len(snapshot.tools):,}")
    if snapshot.speaks_legacy is False:
        yield Violation("no-initialize", None, "initialize")


def _check_answers(snapshot: Snapshot) -> Iterator[Violation]:
    for problem in snapshot.problems:
        match problem.kind:
            case ProblemKind.INVALID if problem.path.startswith((f"{schemas.INPUT}.", f"{schemas.OUTPUT}.")):
                continue  # The checks of the schemas say more about it.
            case ProblemKind.INVALID:
                is_tool = problem.item is not None and not problem.item.startswith((PROMPT_PREFIX, RESOURCE_PREFIX))
                cases = ("tool",) if is_tool else ()
                yield Violation("invalid-answer", problem.item, problem.path, problem.detail, cases)
            case ProblemKind.REFUSED | ProblemKind.NO_ANSWER:
                yield Violation("unanswered-list", None, problem.path, problem.detail)
            case ProblemKind.NO_TOOLS_LIST:
                yield Violation("no-tools-list", None, problem.path)
            case ProblemKind.LATER_PAGE:
                yield Violation("later-page", problem.item, problem.path)
            case ProblemKind.AFTER_EMPTY_CURSOR:
                yield Violation(
                    "later-page", problem.item, problem.path, ", and comes after an empty cursor", ("empty-cursor",)
                )
            case ProblemKind.FAILS_WITH_FEATURES:
                yield Violation("client-features", None, problem.path, problem.detail)
            case ProblemKind.NULL_CURSOR:
                yield Violation("null-field", None, problem.path)
            case ProblemKind.STRAY_OUTPUT:
                yield Violation("stdout-text", None, problem.path, repr(problem.detail))
            case ProblemKind.REDIRECT:
                yield Violation("redirect", None, problem.path, problem.detail)
            case ProblemKind.SSE_ONLY:
                yield Violation("sse-only", None, problem.path)
