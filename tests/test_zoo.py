"""The quick part of the zoo. `scripts/zoo` runs all of it."""

import pytest

from zoo.jobs import JOBS, QUICK
from zoo.sources import Cache, default_folder
from zoo.subject import Zoo


@pytest.mark.parametrize("name", QUICK)
def test_the_model_agrees_and_does_its_job(name):
    zoo = Zoo(Cache(default_folder()))
    JOBS[name](zoo)
    assert [agreement.runs > 1 for agreement in zoo.agreements] == [True]
