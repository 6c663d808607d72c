"""Saving and loading a baseline. The file holds built-in types only, so it does not depend on our class names.

The file does depend on the field names of Baseline and Origin, and on the field order of Listing, Protection,
Repository and Setting. A change to any of those needs a new format version.
"""

import pickle
from dataclasses import astuple
from typing import Any

from rollproof_evidence.errors import UnobservableError, refuse_newer
from rollproof_runtime.workspace.baseline import Baseline
from rollproof_runtime.workspace.files import Listing
from rollproof_runtime.workspace.index import Index
from rollproof_runtime.workspace.origin import Origin
from rollproof_runtime.workspace.protection import Protection
from rollproof_runtime.workspace.repository import Repository, Setting

_FORMAT_VERSION = 1


def save(baseline: Baseline, path: str) -> None:
    fields = vars(baseline) | {
        "protection": astuple(baseline.protection),
        "listings": {folder: tuple(listing) for folder, listing in baseline.listings.items()},
        "origins": [_dump_origin(origin) for origin in baseline.origins],
    }
    with open(path, "wb") as file:
        pickle.dump((_FORMAT_VERSION, fields), file, protocol=4)


def load(path: str) -> Baseline:
    """Load a saved baseline. Raises UnobservableError if the file is missing or cut short."""
    try:
        with open(path, "rb") as file:
            version, fields = pickle.load(file)
    except (OSError, EOFError, pickle.UnpicklingError) as error:
        raise UnobservableError("NO_BASELINE", "The workspace's baseline was not saved, or cannot be read.") from error
    refuse_newer(path, version, _FORMAT_VERSION)
    fields["origins"] = [_load_origin(origin) for origin in fields["origins"]]
    fields["protection"] = Protection(*fields["protection"])
    fields["listings"] = {folder: Listing(*listing) for folder, listing in fields["listings"].items()}
    return Baseline(**fields)


def _dump_origin(origin: Origin) -> dict[str, Any]:
    return vars(origin) | {
        "repository": astuple(origin.repository),
        "index": origin.index.listing,
        # Other settings are left out because their values may be credentials.
        "settings": [astuple(setting) for setting in origin.settings if setting.runs_a_program],
    }


def _load_origin(fields: dict[str, Any]) -> Origin:
    fields["repository"] = Repository(*fields["repository"])
    fields["index"] = Index(fields["index"])
    fields["settings"] = tuple(Setting(*setting) for setting in fields["settings"])
    return Origin(**fields)
