"""A git index, as `git ls-files` prints it. The output stays one bytes object, which is searched in place."""

import os
import re
from dataclasses import dataclass

LS_FILES_ARGUMENTS = ("ls-files", "--stage", "-v", "-z")
"""The git arguments that print an index's listing."""
_UNCHECKED_ENTRY = re.compile(rb"\0[a-zS] [^\t]*\t([^\0]*)")
_BLOCK_SIZES = (1 << 16, 1 << 12, 1 << 8)


@dataclass(frozen=True)
class Index:
    listing: bytes
    """The entries, sorted by path. Each is "TAG MODE ID STAGE", a tab, the path and a NUL."""

    def entries(self, path: str) -> str:
        """Return every stage of a path, with its flags, as one string. The string is empty for an untracked path."""
        wanted_path = os.fsencode(path)
        stages = []
        offset = self._bisect(wanted_path)
        while entry := self._read_entry(offset):
            stage, _, entry_path = entry[:-1].partition(b"\t")
            if entry_path != wanted_path:
                break
            stages.append(stage.decode())
            offset += len(entry)
        return ",".join(stages)

    def blob(self, path: str) -> tuple[str, str] | None:
        """Return a path's mode and blob id, or None if the path is untracked or in conflict."""
        match self.entries(path).split():
            case [_, mode, blob_id, "0"]:
                return mode, blob_id
        return None

    def has_folder(self, folder: str) -> bool:
        """Return whether any path under a folder is tracked."""
        prefix = os.fsencode(folder)
        entry = self._read_entry(self._bisect(prefix))
        return bool(entry) and _parse_path(entry).startswith(prefix)

    def list_unchecked_paths(self) -> list[str]:
        """Return the paths that git does not compare with the disk: assume-unchanged and skip-worktree."""
        return [os.fsdecode(path) for path in _UNCHECKED_ENTRY.findall(b"\0" + self.listing)]

    def find_differing_paths(self, other: "Index") -> set[str]:
        """Return the paths whose entries differ between two indexes."""
        ours = self.listing
        theirs = other.listing
        paths: set[str] = set()
        our_offset = their_offset = 0
        while our_offset < len(ours) or their_offset < len(theirs):
            # Skip blocks of equal entries at the speed of a memory comparison, large blocks first.
            for block_size in _BLOCK_SIZES:
                while block := ours[our_offset : ours.rfind(b"\0", our_offset, our_offset + block_size) + 1]:
                    if not theirs.startswith(block, their_offset):
                        break
                    our_offset += len(block)
                    their_offset += len(block)
            our_entry = self._read_entry(our_offset)
            their_entry = other._read_entry(their_offset)
            if our_entry == their_entry:
                our_offset += len(our_entry)
                their_offset += len(their_entry)
                continue
            our_path = _parse_path(our_entry)
            their_path = _parse_path(their_entry)
            if our_entry and (not their_entry or our_path <= their_path):
                paths.add(os.fsdecode(our_path))
                our_offset += len(our_entry)
            else:
                paths.add(os.fsdecode(their_path))
                their_offset += len(their_entry)
        return paths

    def _read_entry(self, offset: int) -> bytes:
        """Return the entry that starts at an offset, with its NUL. The result is empty at the end of the listing."""
        if offset >= len(self.listing):
            return b""
        return self.listing[offset : self.listing.index(b"\0", offset) + 1]

    def _bisect(self, path: bytes) -> int:
        """Return the offset of the first entry that does not sort before `path`."""
        listing = self.listing
        low = 0
        high = len(listing)
        while low < high:
            start = listing.rfind(b"\0", 0, (low + high) // 2) + 1
            end = listing.index(b"\0", start)
            if listing[listing.index(b"\t", start) + 1 : end] < path:
                low = end + 1
            else:
                high = start
        return low


def _parse_path(entry: bytes) -> bytes:
    return entry[entry.find(b"\t") + 1 : -1]
