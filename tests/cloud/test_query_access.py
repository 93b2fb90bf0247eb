"""Only the account that ran a query may read its result, so Dataflow's workers must have that account."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from cloud.bigquery_stand_in import BigQueryStandIn
from cloud.run_staged import run_staged
from support import column, read_examples, run_job
from tftflow.config.settings import BigQuerySettings
from tftflow.errors import TftflowError
from tftflow.execution.query_access import check_query_access
from tftflow.formats.bigquery import service as bigquery

pytestmark = pytest.mark.usefixtures("own_folder")
WORKERS = "tftflow-worker@demo-project.iam.gserviceaccount.com"


@pytest.fixture
def stand_in(monkeypatch):
    monkeypatch.setattr(bigquery, "_SMALL_RESULT_BYTES", 0)  # The stand-in gives rows only through read sessions.
    with BigQueryStandIn() as service:
        service.put("t", shop=["a", "b", "a"], at=[1, 2, 3])
        service.query_result = "t"
        yield service


@pytest.fixture
def without_template(launcher, bucket):
    """The flags of a user who starts a Dataflow job from their own machine."""
    flags = launcher.arguments({"output": f"{bucket.url}/out", "sdk_container_image": "image"})
    return [flag for flag in flags if not flag.startswith("--template_location")]


def test_a_query_is_refused_before_it_is_billed(stand_in, without_template, capsys):
    assert run_job("--query=SELECT 1", *without_template, *stand_in.flags) == 2
    error = capsys.readouterr().err
    assert "could not read the result of the query" in error and "tftflow launch" in error
    assert stand_in.requests == []


@pytest.mark.parametrize("is_history", [False, True])
def test_a_view_is_refused_too(is_history, stand_in, without_template, bucket, capsys):
    stand_in.described, view = {"type": "VIEW"}, "bq://demo-project.data.t"
    flags = [f"--input={view}"]
    if is_history:
        Path("job.yaml").write_text(
            f"history: {{h: {{files: '{view}', by: shop, time: at}}}}\n"
            "features: {n: {from: h.at, steps: [{window: {within: 1h, statistic: count}}]}}\n"
        )
        flags = ["--config=job.yaml", "--input=" + bucket.put("in.csv", "shop,at\na,4\nb,5\n")]
    assert run_job(*flags, *without_template, *stand_in.flags) == 2
    assert f"could not read the result of a query on {view}" in capsys.readouterr().err


def test_the_workers_own_account_may_start_the_job(monkeypatch):
    monkeypatch.setattr(bigquery, "_login", lambda: (SimpleNamespace(service_account_email=WORKERS), None))

    def check(*flags):
        check_query_access(["--runner=DataflowRunner", *flags], BigQuerySettings(), "the query", ("input", "query"))

    check(f"--service_account_email={WORKERS}")
    for flags in ([], [f"--service_account_email=other-{WORKERS}"]):
        with pytest.raises(TftflowError, match="could not read the result"):
            check(*flags)


@pytest.mark.job
def test_the_template_runs_a_query(stand_in, launcher, bucket, tmp_path):
    config = bucket.put("job.yaml", "keep: [at]\n")
    parameters = {"config": config, "query": "SELECT 1", "output": f"{bucket.url}/out"}
    assert run_job(*launcher.arguments(parameters), *stand_in.flags) == 0
    run_staged(launcher.staged_graph())
    assert sorted(column(read_examples(bucket.download("out", tmp_path / "out")), "at")) == [1, 2, 3]
