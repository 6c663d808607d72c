"""A git index, as `git ls-files` prints it. It stays one bytes object, which is searched in place."""

import os
import re
from dataclasses import dataclass

LIST = ("ls-files", "--stage", "-v", "-z")
_UNCHECKED = re.compile(rb"\0[a-zS] [^\t]*\t([^\0]*)")


@dataclass(frozen=True)
class Index:
    listing: bytes
    """Sorted by path: "TAG MODE ID STAGE", a tab, the path, NUL."""

    def entries(self, path: str) -> str:
        """Every stage of a path, with its flags. Empty if it is not tracked."""
        wanted, found = os.fsencode(path), []
        start = self._first_from(wanted)
        while start < len(self.listing):
            entry, name, start = self._at(start)
            if name != wanted:
                break
            found.append(entry.decode())
        return ",".join(found)

    def blob(self, path: str) -> tuple[str, str] | None:
        """The mode and id of a path that is tracked and not in conflict."""
        match self.entries(path).split():
            case [_, mode, blob_id, "0"]:
                return mode, blob_id
        return None

    def holds(self, folder: str) -> bool:
        wanted = os.fsencode(folder)
        start = self._first_from(wanted)
        return start < len(self.listing) and self._at(start)[1].startswith(wanted)

    def unchecked(self) -> list[str]:
        """Paths that git does not compare with the disk: assume-unchanged and skip-worktree."""
        return [os.fsdecode(path) for path in _UNCHECKED.findall(b"\0" + self.listing)]

    def differing(self, other: "Index") -> set[str]:
        """Long runs of equal entries are passed over at the speed of a memory comparison."""
        ours, theirs = self.listing, other.listing
        found: set[str] = set()
        here = there = 0
        while here < len(ours) or there < len(theirs):
            for stride in (1 << 16, 1 << 12, 1 << 8):
                while run := ours[here : ours.rfind(b"\0", here, here + stride) + 1]:
                    if not theirs.startswith(run, there):
                        break
                    here, there = here + len(run), there + len(run)
            mine = self._at(here) if here < len(ours) else None
            yours = other._at(there) if there < len(theirs) else None
            if mine and yours and mine[:2] == yours[:2]:
                here, there = mine[2], yours[2]
            elif mine and (not yours or mine[1] <= yours[1]):
                found.add(os.fsdecode(mine[1]))
                here = mine[2]
            elif yours:
                found.add(os.fsdecode(yours[1]))
                there = yours[2]
        return found

    def _at(self, start: int) -> tuple[bytes, bytes, int]:
        end = self.listing.index(b"\0", start)
        entry, _, path = self.listing[start:end].partition(b"\t")
        return entry, path, end + 1

    def _first_from(self, path: bytes) -> int:
        """Where the first entry that does not sort before `path` starts."""
        listing, low, high = self.listing, 0, len(self.listing)
        while low < high:
            start = listing.rfind(b"\0", 0, (low + high) // 2) + 1
            end = listing.index(b"\0", start)
            if listing[listing.index(b"\t", start) + 1 : end] < path:
                low = end + 1
            else:
                high = start
        return low
