"""Times Krait and its peers over HTTP on the same GGUF files and threads. In each round they take turns.

The first file gets every workload, and the others the short ones in half the rounds. Example:
  python3 bench/compare --llama-cpp A/llama-server --ik-llama-cpp B/llama-server --write docs *.gguf
"""

import argparse
import math
import re
import sys
from contextlib import ExitStack
from http.client import HTTPException
from pathlib import Path

import engines
import report
import workloads
from engines import Engine, EngineError, Server, serve
from report import Result
from workloads import Workload

KRAIT = Path(__file__).parents[2] / "build" / "bin" / "krait"
TABLE = re.compile(r"(?<=<!-- bench/compare -->\n).*?(?=<!-- end -->)", re.DOTALL)


def measure(model: Path, workload: Workload, rivals: list[Engine], threads: int, rounds: int) -> Result:
    """A peer that fails gets no figures."""
    figures: dict[str, list[float]] = {engine.name: [] for engine in rivals}
    servers: dict[str, Server] = {}
    with ExitStack() as stack:

        def run(engine: Engine, turn: int) -> float:
            if workload in workloads.START.values():
                with serve(engine, model, workload.setting, threads) as server:
                    return workload.run(server, turn)
            if turn == 0:
                servers[engine.name] = stack.enter_context(serve(engine, model, workload.setting, threads))
                servers[engine.name].complete(workloads.random_ids(40, "warm"), 2)
            return workload.run(servers[engine.name], turn)

        for turn in range(math.ceil(workload.turns * rounds)):
            for engine in (each for each in rivals if len(figures[each.name]) == turn):
                try:
                    figures[engine.name].append(run(engine, turn))
                except (EngineError, ConnectionError, HTTPException) as error:
                    if engine is rivals[0]:
                        raise SystemExit(str(error)) from None
                    print(f"{engine.name} failed: {error}", file=sys.stderr)
                    figures[engine.name].clear()
    return Result(model.stem, workload, figures)


def existing(text: str) -> Path:
    if not Path(text).is_file():
        raise argparse.ArgumentTypeError(f"{text} is not a file")
    return Path(text).absolute()


def main() -> None:
    parser = argparse.ArgumentParser(
        "bench/compare", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("models", nargs="+", type=existing)
    parser.add_argument("--krait", type=existing, default=KRAIT)
    parser.add_argument("--llama-cpp", type=existing, help="its llama-server, built for this processor")
    parser.add_argument("--ik-llama-cpp", type=existing, help="likewise")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", action="append", choices=workloads.ALL, help="a workload for every file")
    parser.add_argument(
        "--write", type=Path, metavar="DOCS", help="put the table and the plot into the manual"
    )
    options = parser.parse_args()
    peers = [(engines.llama_cpp, options.llama_cpp), (engines.ik_llama_cpp, options.ik_llama_cpp)]
    rivals = [engines.krait(options.krait), *(make(program) for make, program in peers if program)]
    if len(rivals) == 1 or options.rounds < 1:
        parser.error("it takes a peer and at least one round")

    results: list[Result] = []
    for index, model in enumerate(options.models):
        rounds = (options.rounds + 1) // 2 if index > 0 else options.rounds
        for name in options.only or (workloads.SHORT if index > 0 else workloads.ALL):
            result = measure(model, workloads.ALL[name], rivals, options.threads, rounds)
            print(result.table_row() if results else report.table([result]), flush=True)
            results.append(result)
    if options.write:
        page = options.write / "performance.md"
        page.write_text(TABLE.sub(lambda _: report.table(results) + "\n", page.read_text()))
        (options.write / "comparison.svg").write_text(report.plot(results))


if __name__ == "__main__":
    main()
