"""The effects that a tool call would have, described in the same way for every host and program."""

COMPUTED = "..."
"""The placeholder for text that is known only once the command runs."""


class Act:
    """One effect of a tool call. Its string form completes the sentence "This would ..."."""


class Write(Act):
    """A write to an absolute path. The write follows symbolic links."""

    def __init__(self, path: str) -> None:
        self.path = path

    def __str__(self) -> str:
        return f"write {self.path}"


class WriteInFolder(Write):
    """The creation of a folder, or of files with unknown names inside a folder."""

    def __str__(self) -> str:
        return f"write in {self.path}"


class Replace(Write):
    """The removal or replacement of a path and everything below it. A symbolic link's target is left alone."""

    def __str__(self) -> str:
        return f"remove or replace {self.path}"


class CommandAct(Act):
    """An effect that is described by the command that has it, such as `git push`."""

    def __init__(self, command: str) -> None:
        self.command = command

    def __str__(self) -> str:
        return f"run `{self.command}`"


class GitChange(CommandAct):
    """A change to a repository's index, refs, worktrees or settings, locally or on a remote."""


class PullRequestChange(CommandAct):
    """The creation of a pull request, or a change to one."""


class TaskChange(CommandAct):
    """A state-changing task of Rollproof or dev-loops."""


class HumanOnlyTask(CommandAct):
    """A task that records a person's own approval or attestation."""


class Gated(Act):
    """Taking a pull request out of draft, or merging it. A field that the command does not give is empty."""

    def __init__(
        self,
        step: str,
        folder: str,
        *,
        selector: str = "",
        node_id: str = "",
        repo: str = "",
        head: str = "",
        uncertainty: str,
    ) -> None:
        self.step = step
        """Either `ready` or `merge`."""
        self.folder = folder
        self.selector = selector
        """The pull request's number, URL or branch."""
        self.node_id = node_id
        """The pull request's GraphQL node id."""
        self.repo = repo
        self.head = head
        self.uncertainty = uncertainty
        """The reason why a look-up might see a different pull request or head than the command will act on."""

    def __str__(self) -> str:
        identifier = self.selector or self.node_id
        subject = f"pull request {identifier}" if identifier else "a pull request"
        return f"merge {subject}" if self.step == "merge" else f"take {subject} out of draft"


class Handoff(Act):
    """The start of a subagent or a worker. The guard sees a subagent's own calls. A worker counts as the delegate."""

    def __init__(self, name: str, prompt: str = "", *, is_worker: bool = False, in_worktree: bool = False) -> None:
        self.name = name
        self.prompt = prompt
        self.is_worker = is_worker
        self.in_worktree = in_worktree

    def __str__(self) -> str:
        kind = "profile" if self.is_worker else "subagent"
        return f"hand work to the {kind} `{self.name}`"


class Undecided(Act):
    """An effect that the guard cannot determine."""

    def __init__(self, reason: str, *, may_be_gated: bool = False) -> None:
        self.reason = reason
        self.may_be_gated = may_be_gated
        """Whether the effect could be a gated command, which matters even for an agent that may write."""

    def __str__(self) -> str:
        return f"do something that the guard cannot determine: {self.reason}"
