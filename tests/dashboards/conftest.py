from functools import partial

import pytest

from benchmarks.simulated_sweep import simulate_sweep, with_study
from dashboards.report.folder import write_report
from dashboards.table import Table
from tests.dashboards.simulations import with_failure, with_pending
from trainable.store import Store
from trainable.workspace.paths import captions_path

AWKWARD = r"<script>document.title='run'</script> S[dcl]\NP | a_b [bold]x[/] $^ 100% & #~{ é 猫"


@pytest.fixture
def results(tmp_path):
    """A store for simulated sweeps."""
    return Store(tmp_path / "results")


@pytest.fixture
def simulated(results):
    return partial(simulate_sweep, results, baseline={"planning": "standard"})


@pytest.fixture(scope="session")
def awkward():
    return AWKWARD


@pytest.fixture(scope="session")
def full_table(tmp_path_factory):
    """Something for every table and figure; failed and pending cells; and awkward text."""
    store = Store(tmp_path_factory.mktemp("full"))
    planned = {"planning": ["standard", "sequential", "interleave"], "tags": ["pos", "ccg"]}
    plan = simulate_sweep(
        store,
        [planned | {"vocab": ["word", 300, 3000], "seed": [0, 1, 2]}, {"model": "butr", "seed": [0, 1, 2]}],
        metrics=["recall", "meteor", "spice", "cider", "bleu", "faults"],
        effect=lambda settings: {"interleave": 0.8, "sequential": -0.1}.get(settings["planning"], 0),
        baseline={"planning": "standard"},
        name=AWKWARD,
    )
    plan = with_study(plan, plan.rows[-3], [1.5, 2.5, 4.0, 0.7])
    plan = with_pending(plan, *plan.rows[12:15])
    plan = with_failure(plan, plan.rows[16], AWKWARD)
    path = captions_path(plan.rows[9].key, "val")
    outputs = store.read_json(path)
    outputs["captions"][7], outputs["plans"][7] = ["</script><b>bold</b> zebra"], [r"S[dcl]\NP", "<i>"]
    store.write_json(path, outputs)
    return Table.of(plan, store)


@pytest.fixture(scope="session")
def full_report(full_table, tmp_path_factory):
    return write_report(full_table, tmp_path_factory.mktemp("report"))
