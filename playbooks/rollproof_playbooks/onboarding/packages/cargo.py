"""Draft the commands of a Rust package."""

import re
import tomllib

from rollproof_playbooks.onboarding.packages.interface import PackageDraft, ServerEntry, choose_program, read_table

MANIFESTS: tuple[str, ...] = ("Cargo.toml",)

_MCP_LIBRARY = re.compile(r"rmcp|(rust-|async-|turbo)?mcp([-_]\w+)*")
_BINARY = re.compile(r"src/bin/(?P<name>[\w-]+)(\.rs|/main\.rs)")


def add_commands(draft: PackageDraft) -> None:
    manifest = draft.read_manifest("Cargo.toml", tomllib.loads)
    roots = (prefix for prefix in draft.list_prefixes() if "[workspace" in draft.read_text(f"{prefix}Cargo.toml"))
    root = next(roots, "")
    locked = " --locked" if f"{root}Cargo.lock" in draft.tracked else ""
    draft.checks["cargo-test"] = f"cargo test{locked}"

    name = str(read_table(manifest, "Cargo.toml", "package").get("name", ""))
    declared = manifest.get("bin")
    binaries = (
        [str(entry.get("name")) for entry in declared if isinstance(entry, dict)] if isinstance(declared, list) else []
    )
    binaries += [match["name"] for match in map(_BINARY.fullmatch, sorted(draft.tracked)) if match]
    if "src/main.rs" in draft.tracked and not declared:
        binaries.append(name)
    binary = choose_program(binaries, name)
    if binary and any(map(_MCP_LIBRARY.fullmatch, read_table(manifest, "Cargo.toml", "dependencies"))):
        draft.server = ServerEntry((f"{root}target/release/{binary}",), f"cargo build --release{locked} --bin {binary}")
