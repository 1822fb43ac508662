"""Given the same weights and batch, the learners give the numbers that coax gave."""

import json

import numpy as np
import pytest

import coaxlike
from tests.parity.cases import CASES, outcome
from tests.parity.parts import ROWS
from tests.parity.record import RECORD

RECORDED = json.loads(RECORD.read_text())


def test_the_record_is_of_these_cases_and_they_cover_every_learner():
    assert RECORDED.keys() == CASES.keys()
    learners = {*coaxlike.td_learning.__all__, *coaxlike.policy_objectives.__all__, "ModelUpdater"}
    reported = {key[2:].split("/")[0] for numbers in RECORDED.values() for key in numbers}
    assert learners - reported == {"PolicyObjective"}


@pytest.mark.parametrize("name", CASES)
def test_errors_metrics_and_weights_equal_coax(name):
    got, recorded = outcome(CASES[name], coaxlike), RECORDED[name]
    assert got.keys() == recorded.keys()
    for key, expected in recorded.items():
        if key.endswith("kl_div_old"):  # wrong in coax; the right value has a test of its own
            continue
        if "norm" in name and key.endswith(" td_error"):  # coax reads it with BatchNorm learning
            continue
        if key.endswith("td_error_targ"):  # coax divides by the number of rows once too often
            expected = ROWS * np.array(expected)
        np.testing.assert_allclose(got[key], expected, rtol=5e-5, atol=5e-6, err_msg=key)
