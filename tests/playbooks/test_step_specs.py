"""The step table names functions, models and keys in strings, so these tests stand in for the type checker."""

import inspect
import re

import pytest

from rollproof_playbooks import ns, runner
from rollproof_playbooks.details import Details, details_model
from rollproof_playbooks.playbook.model import Playbook
from rollproof_playbooks.step_functions import load_function
from rollproof_playbooks.step_specs import SPECS, Step

pytestmark = pytest.mark.quick


PARAMETERS = {
    "entry": ["rollout", "status", "commands"],
    "deployment_entry": ["deployment", "status", "commands"],
    "baseline": ["deployment", "status", "commands"],
    "can_run": ["rollout", "status"],
    "precondition": ["deployment", "status"],
    "happened_outside": ["rollout", "status"],
    "select_rollback": ["deployment", "status", "failure"],
}


def test_every_step_has_a_spec():
    assert list(SPECS) == list(Step)


@pytest.mark.parametrize("spec", SPECS.values(), ids=SPECS)
def test_everything_that_a_spec_names_exists(spec):
    for field, parameters in PARAMETERS.items():
        if reference := getattr(spec, field):
            assert list(inspect.signature(load_function(reference)).parameters) == parameters
    assert issubclass(details_model(spec.step), Details)
    assert set(spec.playbook_keys or ()) <= Playbook.model_fields.keys()
    assert spec.left_out_without in (None, *Playbook.model_fields)
    assert bool(spec.baseline) == bool(spec.baseline_before)


@pytest.mark.parametrize("spec", SPECS.values(), ids=SPECS)
def test_a_step_depends_only_on_earlier_steps(spec):
    order = list(SPECS)
    earlier = order[: order.index(spec.step)]

    assert {*(spec.needs or ()), *spec.builds_on} <= set(earlier)


@pytest.mark.parametrize("spec", SPECS.values(), ids=SPECS)
def test_every_step_has_a_task_with_its_help_text(spec):
    assert ns[spec.step.value].__doc__ == spec.help


def test_the_runner_names_no_step():
    assert not re.findall(r"\bStep\.[A-Z]+", inspect.getsource(runner))
