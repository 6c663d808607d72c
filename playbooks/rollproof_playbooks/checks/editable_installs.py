"""Keep commands from running the user's own checkout through something that is installed for the whole machine.

An editable install in a global Python is taken off its import path, by a `usercustomize` module. A program that links
into the checkout, as `npm link` and `pipx install --editable` make them, is shadowed by one that refuses to run.
"""

import os
import shlex
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from importlib import resources
from pathlib import Path

from rollproof_evidence import durable, home
from rollproof_playbooks.checks.environment import has_editable_install, is_under, to_roots

_SYSTEM_FOLDERS = ("/bin", "/sbin", "/usr/bin", "/usr/sbin")
_SITE_PATTERN = "lib/python*/*-packages"


def hide(checkouts: Iterable[str], variables: Mapping[str, str], folder: Path) -> dict[str, str]:
    """Return the variables, changed so that they reach none of `checkouts`. Any files for that go in `folder`."""
    roots = to_roots(checkouts)
    variables = dict(variables)
    path = [Path(entry) for entry in variables.get("PATH", "").split(os.pathsep) if entry]
    user_base = Path(variables.get("PYTHONUSERBASE") or Path(variables.get("HOME", "/"), ".local"))
    sites = [site for prefix in (user_base, *_list_python_prefixes(path)) for site in prefix.glob(_SITE_PATTERN)]
    if any(has_editable_install(site, roots) for site in set(sites)):
        uses_user_site = not variables.pop("PYTHONNOUSERSITE", "")
        _write_customizer(folder / "python", sites, roots, user_base if uses_user_site else None)
        variables["PYTHONUSERBASE"] = str(folder / "python")
    if programs := sorted(set(_find_linked_programs(path, roots))):
        _write_refusing_programs(folder / "bin", programs)
        variables["PATH"] = f"{folder / 'bin'}{os.pathsep}{variables['PATH']}"
    return variables


def _list_python_prefixes(path: list[Path]) -> Iterator[Path]:
    for folder in path:
        yield folder.parent
        if folder.name == "shims":  # pyenv, asdf and mise
            yield from folder.parent.glob("versions/*")
            yield from folder.parent.glob("installs/python/*")
        if (folder / "python3").is_symlink():
            yield (folder / "python3").resolve().parent.parent


def _write_customizer(base: Path, sites: list[Path], roots: tuple[str, ...], user_base: Path | None) -> None:
    source = resources.files(__package__).joinpath("templates/usercustomize.py.txt").read_text()
    values = {
        "__CHECKOUTS__": roots,
        "__OWN_FOLDER__": to_roots([str(home.data_dir())]),
        "__USER_BASE__": str(user_base) if user_base else None,
    }
    for placeholder, value in values.items():
        source = source.replace(placeholder, ascii(value))
    # "python" is the folder that macOS's framework builds use.
    for version in {"python", *(site.parent.name for site in sites)}:
        site = base / "lib" / version / "site-packages"
        site.mkdir(parents=True, exist_ok=True)
        durable.write(site / "usercustomize.py", source.encode())


def _find_linked_programs(path: list[Path], roots: tuple[str, ...]) -> Iterator[str]:
    """Yield the names on PATH whose first match is a link into a checkout, or into an environment that installs one."""
    for index, folder in enumerate(path):
        if str(folder) in _SYSTEM_FOLDERS:
            continue
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                is_linked = entry.is_symlink() and _leads_to_checkout(Path(os.path.realpath(entry.path)), roots)
                if is_linked and not any((earlier / entry.name).exists() for earlier in path[:index]):
                    yield entry.name


def _leads_to_checkout(program: Path, roots: tuple[str, ...]) -> bool:
    prefix = program.parent.parent
    if (prefix / "pyvenv.cfg").exists() and any(
        has_editable_install(site, roots) for site in prefix.glob(_SITE_PATTERN)
    ):
        return True
    return is_under(str(program), roots)


def _write_refusing_programs(folder: Path, names: list[str]) -> None:
    """Write the programs that are missing. Another run may be using the others."""
    folder.mkdir(parents=True, exist_ok=True)
    existing = set(os.listdir(folder))
    for name in existing.difference(names):
        (folder / name).unlink(missing_ok=True)
    for name in set(names) - existing:
        message = f"{name} links into your own checkout, which a check must not run."
        (folder / name).write_text(f"#!/bin/sh\necho {shlex.quote(message)} >&2\nexit 127\n", errors="surrogateescape")
        (folder / name).chmod(0o755)
