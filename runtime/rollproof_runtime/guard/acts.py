"""What a tool call would do, in the same words for every host and program."""

COMPUTED = "..."
"""Stands for a part that only running the command would tell."""


class Act:
    """One effect of a call. As text, it completes "This would ..."."""


class Write(Act):
    """To an absolute path, through any links."""

    def __init__(self, path: str) -> None:
        self.path = path

    def __str__(self) -> str:
        return f"write {self.path}"


class WriteInFolder(Write):
    """Makes a folder, or puts files of unknown names into one."""

    def __str__(self) -> str:
        return f"write in {self.path}"


class Replace(Write):
    """Takes away or replaces a name and all below it. If the name is a link, its target is left alone."""

    def __str__(self) -> str:
        return f"remove or replace {self.path}"


class CommandAct(Act):
    def __init__(self, words: str) -> None:
        self.words = words

    def __str__(self) -> str:
        return f"run `{self.words}`"


class GitChange(CommandAct):
    """Of the index, refs, worktrees or settings, here or on a remote."""


class PullRequestChange(CommandAct):
    pass


class TaskChange(CommandAct):
    """A state-changing task of Rollproof or dev-loops."""


class HumanOnlyTask(CommandAct):
    """It records a person's own word."""


class Gated(Act):
    """Takes a pull request out of draft, or merges it. The fields are as the command gave them, or empty."""

    def __init__(
        self, step: str, folder: str, *, selector: str = "", node: str = "", repo: str = "", head: str = "", doubt: str
    ) -> None:
        self.step = step
        """`ready` or `merge`."""
        self.folder = folder
        self.selector = selector
        """A number, a URL or a branch."""
        self.node = node
        """Its id in GraphQL."""
        self.repo = repo
        self.head = head
        self.doubt = doubt
        """Why a look-up made now may not be about the pull request or the head that the command will meet."""

    def __str__(self) -> str:
        which = f"pull request {self.selector or self.node}" if self.selector or self.node else "a pull request"
        return f"merge {which}" if self.step == "merge" else f"take {which} out of draft"


class Handoff(Act):
    """Starts a subagent, whose own calls the guard will see, or a worker, which counts as the delegate."""

    def __init__(self, name: str, task: str = "", *, is_worker: bool = False, in_worktree: bool = False) -> None:
        self.name = name
        self.task = task
        self.is_worker = is_worker
        self.in_worktree = in_worktree

    def __str__(self) -> str:
        return f"hand work to the {'profile' if self.is_worker else 'subagent'} `{self.name}`"


class Undecided(Act):
    def __init__(self, why: str, *, may_be_gated: bool = False) -> None:
        self.why = why
        self.may_be_gated = may_be_gated

    def __str__(self) -> str:
        return f"do what cannot be told: {self.why}"
