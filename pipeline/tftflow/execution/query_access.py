"""Refuses a job whose workers could not read the result of its BigQuery query.

A query runs at launch. BigQuery keeps its result in an anonymous dataset, which only the account that ran it may read.
"""

from __future__ import annotations

from collections.abc import Sequence

from tftflow.config.settings import BigQuerySettings
from tftflow.errors import ConfigKey, TftflowError
from tftflow.formats.bigquery.service import BigQuery
from tftflow.plan.job_spec import Plan


def check_query_access(beam_args: Sequence[str], bigquery: BigQuerySettings, name: str, key: ConfigKey) -> None:
    """Checks one query. ``name`` says what is queried, and ``key`` where the config has it."""
    if not beam_args:  # The job is local, and Beam need not be imported yet.
        return
    from tftflow.execution.options import plan_execution

    execution = plan_execution(beam_args, 0)
    if not execution.is_dataflow or execution.only_stages:  # The Flex launcher runs as the workers' account.
        return
    if execution.worker_account and execution.worker_account == BigQuery(bigquery).service_account():
        return
    raise TftflowError(
        f"Dataflow's workers could not read the result of {name}, because BigQuery shows it only to the account that "
        "runs the query. Start the job with `tftflow launch`, whose launcher has the workers' account. Or write the "
        "result to a table and read that, or run this command as the account in --service_account_email.",
        key,
    )


def check_view_access(plan: Plan, beam_args: Sequence[str]) -> None:
    """Checks the views and external tables, which are read through queries too. Only the plan shows those."""
    if plan.job_spec is None:
        return
    sources = {("history", events.history.name, "files"): events.files for events in plan.job_spec.histories}
    for key, source in [(("input", "files"), plan.job_spec.source), *sources.items()]:
        if source is None:
            continue
        for table in source.tables:
            if table.is_query_result:
                check_query_access(beam_args, plan.settings.input.bigquery, f"a query on {table.file.name}", key)
