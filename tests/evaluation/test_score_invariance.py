"""Scores do not depend on how the same models and runs are presented."""

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from run_factories import LINEAR, convert_to_minutes, convert_variables, flatten_scores, make_runs

import cosim

# Each example is a whole evaluation, so failures are not shrunk.
FEW_EXAMPLES = settings(max_examples=5, phases=[Phase.generate])
RUNS = make_runs(6, seed=1, sample_count=120)


@pytest.fixture(scope="module", params=["forecast", "diagnose"])
def models(request):
    options = LINEAR if request.param == "forecast" else {"model": "pca-cusum"}
    return {
        name: cosim.train(make_runs(14, seed, 120), request.param, **options)
        for name, seed in (("first", 2), ("second", 3))
    }


def compute_scores(models, data):
    return flatten_scores(cosim.evaluate(models, data=data, split="all")["models"])


@pytest.fixture(scope="module")
def assert_same_scores(models):
    expected = compute_scores(models, RUNS)

    def assert_same(actual, **tolerances):
        assert actual == {
            path: pytest.approx(value, **tolerances) if isinstance(value, float) else value
            for path, value in expected.items()
        }

    return assert_same


def test_the_order_of_models_does_not_change_a_score(models, assert_same_scores):
    assert_same_scores(compute_scores(dict(reversed(models.items())), RUNS))


@FEW_EXAMPLES
@given(
    run_order=st.permutations(range(6)),
    copies=st.lists(st.integers(0, 5), max_size=4),
    variable_order=st.permutations(list(RUNS)),
)
def test_order_and_copies_of_runs_and_order_of_variables_do_not_change_a_score(
    models, assert_same_scores, run_order, copies, variable_order
):
    data = RUNS.isel(run=[*copies, *run_order])[variable_order].transpose("time", "run")
    assert_same_scores(compute_scores(models, data))


@FEW_EXAMPLES
@given(
    names=st.sets(st.sampled_from(["level", "level_true", "flow", "flow_true"])),
    unit=st.sampled_from([(100, "cm"), (1 / 0.3048, "ft")]),
    is_in_minutes=st.booleans(),
)
def test_equivalent_units_do_not_change_a_score(models, assert_same_scores, names, unit, is_in_minutes):
    data = convert_variables(RUNS, names, *unit)
    data = convert_to_minutes(data) if is_in_minutes else data
    assert_same_scores(compute_scores(models, data), rel=1e-3, abs=1e-4)
