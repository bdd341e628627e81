"""`doctor`."""

from dataclasses import asdict
from typing import Annotated

import typer

from towline.cli.options import Context, Exit, Namespace, Output
from towline.protocol.names import DEFAULT_POOL

commands = typer.Typer()


@commands.command()
def doctor(
    run: Annotated[bool, typer.Option("--run", help="Also run a small workflow, and delete it.")] = False,
    pool: Annotated[str, typer.Option(help="The pool for --run.")] = DEFAULT_POOL,
    timeout: Annotated[int, typer.Option(min=1, metavar="SECONDS", help="How long --run waits.")] = 120,
    operator_namespace: Annotated[
        str, typer.Option(help="Where the operator is, if you may not search the cluster for it.")
    ] = "towline-system",
    namespace: Namespace = None,
    context: Context = None,
    output: Output = None,
) -> None:
    """Check a cluster's installation, and name the fixes.

    Exit status: 1 if there is a problem, else 0.
    """
    from towline.cli.terminal import print_data
    from towline.doctor.checks import Trial, run_checks
    from towline.doctor.findings import Verdict
    from towline.text import one_line

    seen = []
    for check, found in run_checks(
        namespace, context, operator_namespace, Trial(pool, timeout) if run else None
    ):
        seen.append({"check": check} | asdict(found) | {"verdict": found.verdict.value})
        if not output:
            print(f"{found.verdict:<8} {check:<10} {one_line(found.message)}", flush=True)
            if found.fix:
                print(f"{'':<8} {'':<10} fix: {one_line(found.fix)}", flush=True)
    if output:
        print_data(seen, output)
    if any(each["verdict"] == Verdict.PROBLEM for each in seen):
        raise typer.Exit(Exit.FAILED)
