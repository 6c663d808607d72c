"""Check whether inline Python clearly only reads and prints. Anything outside the allowlist is undecided."""

import ast
import warnings

from rollproof_runtime.guard import debug

_SAFE_MODULES = """base64 binascii bisect calendar collections copy csv datetime decimal difflib fnmatch fractions
    functools glob hashlib heapq itertools json math pprint random re statistics string struct sys textwrap time tomllib
    unicodedata uuid urllib.parse os.path platform importlib.metadata ast yaml
    dataclasses enum html ipaddress secrets shlex sysconfig typing"""
# Modules of which only these members are safe.
_SAFE_MEMBERS = {
    "os": {"path", "environ", "getcwd", "getenv", "getpid", "listdir", "scandir", "sep", "stat", "walk", "cpu_count"},
    "shutil": {"which", "disk_usage"},
    "io": {"StringIO", "BytesIO"},
    "operator": {"itemgetter"},
    "pathlib": {"Path", "PurePath"},
}
_METADATA_ATTRIBUTES = ("__version__", "__name__", "__file__")
_UNSAFE_NAMES = "eval exec compile getattr setattr globals locals vars breakpoint help"
# The methods of a path that write, and the attributes that lead from a safe module to an unsafe one.
_UNSAFE_ATTRIBUTES = """write_text write_bytes touch unlink rmdir mkdir rename chmod lchmod symlink_to hardlink_to
    link_to copy_into move move_into modules os sys system popen unsafe_load full_load load_all Loader UnsafeLoader"""


def is_read_only(code: str) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(code)
    except (SyntaxError, ValueError) as error:
        debug(f"The inline Python code does not parse: {error}")
        return False
    nodes = list(ast.walk(tree))
    call_of = {id(node.func): node for node in nodes if isinstance(node, ast.Call)}
    attribute_of = {id(node.value): node.attr for node in nodes if isinstance(node, ast.Attribute)}
    unknown_modules = _find_unknown_modules(nodes)
    for node in nodes:
        attribute = attribute_of.get(id(node))
        # Importing an unknown module is allowed, like running an unknown program. Using the module is not.
        if isinstance(node, ast.Name) and node.id in unknown_modules and attribute not in _METADATA_ATTRIBUTES:
            return False
        if not _is_safe(node, call_of.get(id(node)), attribute):
            return False
    return True


def _find_unknown_modules(nodes: list[ast.AST]) -> set[str]:
    """Return the names that `import` statements bind to modules outside the allowlist."""
    imports = [alias for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    return {alias.asname or alias.name.split(".")[0] for alias in imports if not _is_allowed_import(alias)}


def _is_allowed_import(module: ast.alias) -> bool:
    return module.name in _SAFE_MODULES.split() or (module.name in _SAFE_MEMBERS and not module.asname)


def _is_safe(node: ast.AST, call: ast.Call | None, attribute: str | None) -> bool:
    """Judge one node. `call` is set if the code calls the node, and `attribute` if the code takes its attribute."""
    match node:
        case ast.ImportFrom(module=module, names=aliases):
            imported = {alias.name for alias in aliases}
            if module in _SAFE_MODULES.split() and imported.isdisjoint([*_UNSAFE_ATTRIBUTES.split(), "*"]):
                return True
            return imported <= _SAFE_MEMBERS.get(module or "", set())
        case ast.Name(id="open"):
            return _opens_for_reading(call, mode_position=1)
        case ast.Attribute(attr="open"):
            return _opens_for_reading(call, mode_position=0)
        case ast.Attribute(attr="replace"):
            return call is not None and not _may_be_path_replace(call)
        case ast.Attribute(attr="copy"):
            return call is not None and not call.args and not call.keywords
        case ast.Name(id=name) if name in _SAFE_MEMBERS:
            return attribute in _SAFE_MEMBERS[name]
        case ast.Name(id=name):
            return name not in _UNSAFE_NAMES.split() and (not name.startswith("__") or name == "__name__")
        case ast.Attribute(attr=name):
            return name not in _UNSAFE_ATTRIBUTES.split() and (not name.startswith("_") or name in _METADATA_ATTRIBUTES)
    return True


def _may_be_path_replace(call: ast.Call) -> bool:
    """Tell a path's `replace`, which takes one argument, from a string's (two) and a date's (keywords only)."""
    if not call.args:
        return any(keyword.arg in ("target", None) for keyword in call.keywords)
    return len(call.args) == 1 or "Path" in ast.unparse(call.func).split(".")


def _opens_for_reading(call: ast.Call | None, mode_position: int) -> bool:
    if call is None or any(isinstance(argument, ast.Starred) for argument in call.args):
        return False
    modes = call.args[mode_position : mode_position + 1]
    modes += [keyword.value for keyword in call.keywords if keyword.arg in ("mode", None)]
    return all(isinstance(mode, ast.Constant) and mode.value in ("r", "rb", "rt") for mode in modes)
