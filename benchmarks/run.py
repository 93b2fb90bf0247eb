"""Run benchmark cases, one at a time, then print a table of every result in the work folder.

Exits with 1 if a case failed or an output is wrong. A missed target only shows in the table.
"""

from __future__ import annotations

import argparse
import compileall
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from benchmarks import tables
from benchmarks.cases import FULL_ROWS, ROOT, Case, Setup, all_cases
from benchmarks.measurements import REFERENCES, Measurement, Results
from benchmarks.outputs import Verdict


def _parser() -> argparse.ArgumentParser:
    names = ", ".join(all_cases(Setup(ROOT, FULL_ROWS, FULL_ROWS, ROOT)))
    parser = argparse.ArgumentParser(prog="python -m benchmarks.run", description=__doc__, allow_abbrev=False)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"default all: {names}")
    parser.add_argument("--table", action="store_true", help="run nothing; print the results that are there")
    parser.add_argument("--prepare", action="store_true", help="run nothing; make the cases' input")
    parser.add_argument("--rounds", type=int, default=1, help="run the cases in turn so often, and give the medians")
    parser.add_argument("--rows", type=int, default=FULL_ROWS, help="`large` has 10 times as many, `tokens` 20 times")
    parser.add_argument("--mltransform_rows", type=int, default=20_000)
    parser.add_argument("--work", type=Path, default=ROOT / "out" / "bench", help="for data, outputs and results")
    parser.add_argument(
        "--taxi", type=Path, default=ROOT.parent / "shared" / "data" / "taxi" / "csv", help="a folder of taxi CSV files"
    )
    return parser


def main(argv: Sequence[str]) -> int:
    parser = _parser()
    options = parser.parse_args(argv)
    work = options.work.resolve()
    cases = all_cases(Setup(work / "data", options.rows, options.mltransform_rows, options.taxi.resolve()))
    if unknown := [name for name in options.cases if name not in cases]:
        parser.error(f"no case is called {', '.join(unknown)}. Choose from: {', '.join(cases)}")
    if min(options.rows, options.mltransform_rows) < 1000:
        parser.error("give at least 1000 rows, so that every vocabulary has tokens")
    if options.rounds < 1:
        parser.error("give at least one round")
    results = Results(work / f"rows-{options.rows}")
    chosen = [] if options.table else [cases[name] for name in options.cases or cases]
    for case in chosen:
        case.command(work)  # makes the input, so that the timed runs follow one another closely
    if options.prepare:
        return 0
    compileall.compile_dir(ROOT / "pipeline", quiet=1)  # as pip has done for every other package
    for case in chosen * options.rounds:  # in turn, so that a slow spell of the machine meets all of them
        _run(case, results)

    measured = {name: result for name, case in cases.items() if (result := results.read(case))}
    checks = _checks(measured, results)
    print(f"\n{tables.render(cases, measured, checks)}")
    if options.rows != FULL_ROWS:
        print(f"\nThe targets are meant for --rows={FULL_ROWS}.")
    failed = any(result.failed for result in measured.values())
    return int(failed or not all(check.passed for check in checks.values()))


def _run(case: Case, results: Results) -> None:
    if case.skipped:
        print(f"{case.name}: skipped, since {case.skipped}")
        return
    print(f"{case.name}: ", end="", flush=True)
    usage = results.run(case).usage
    print(f"failed; see {results.log(case.name)}" if usage.status else f"{usage.seconds:.1f} s", flush=True)


def _checks(measured: Mapping[str, Measurement], results: Results) -> dict[str, Verdict]:
    finished = {name for name, result in measured.items() if result.usage.status == 0}
    agreements = {
        f"`{name}` against `{reference}`": results.agreement(name)
        for name, reference in REFERENCES.items()
        if {name, reference} <= finished
    }
    return agreements | {f"`{name}`": result.check for name, result in measured.items() if result.check}


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
