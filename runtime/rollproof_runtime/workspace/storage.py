"""A baseline on disk, as built-in types only, so that the file does not depend on our class names."""

import pickle
from dataclasses import astuple

from rollproof_evidence.errors import UnobservableError, refuse_newer
from rollproof_runtime.workspace.baseline import Baseline, Origin
from rollproof_runtime.workspace.files import Listing
from rollproof_runtime.workspace.index import Index
from rollproof_runtime.workspace.protection import Protection
from rollproof_runtime.workspace.repository import Repository, Setting

_FORMAT_VERSION = 1


def save(baseline: Baseline, path: str) -> None:
    plain = vars(baseline) | {
        "protection": astuple(baseline.protection),
        "listings": {folder: tuple(listing) for folder, listing in baseline.listings.items()},
        "origins": [
            vars(origin)
            | {
                "repository": astuple(origin.repository),
                "index": origin.index.listing,
                # The values of other settings may be credentials.
                "settings": [astuple(setting) for setting in origin.settings if setting.runs_a_program],
            }
            for origin in baseline.origins
        ],
    }
    with open(path, "wb") as file:
        pickle.dump((_FORMAT_VERSION, plain), file, protocol=4)


def load(path: str) -> Baseline:
    try:
        with open(path, "rb") as file:
            version, plain = pickle.load(file)
    except (OSError, EOFError, pickle.UnpicklingError) as error:
        raise UnobservableError("NO_BASELINE", "No baseline of the workspace was kept.") from error
    refuse_newer(path, version, _FORMAT_VERSION)
    for origin in plain["origins"]:
        origin["repository"] = Repository(*origin["repository"])
        origin["index"] = Index(origin["index"])
        origin["settings"] = tuple(Setting(*setting) for setting in origin["settings"])
    plain["origins"] = [Origin(**origin) for origin in plain["origins"]]
    plain["protection"] = Protection(*plain["protection"])
    plain["listings"] = {folder: Listing(*listing) for folder, listing in plain["listings"].items()}
    return Baseline(**plain)
