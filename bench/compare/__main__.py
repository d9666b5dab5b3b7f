"""Times Krait and its peers over HTTP on the same GGUF files and threads. In each round they take turns.

The first file gets every workload, and the others the short ones. Example:
  python3 bench/compare --llama-cpp A/llama-server --ik-llama-cpp B/llama-server --write docs *.gguf
"""

import argparse
import re
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import engines
import report
import workloads
from engines import Engine, serve
from report import Result

KRAIT = Path(__file__).parents[2] / "build" / "bin" / "krait"
TABLE = re.compile(r"(?<=<!-- bench/compare -->\n).*?(?=<!-- end -->)", re.DOTALL)


def measure(
    model: Path, names: list[str], rivals: list[Engine], threads: int, rounds: int
) -> Iterator[Result]:
    for name in names:
        workload = workloads.ALL[name]
        figures: dict[str, list[float]] = {engine.name: [] for engine in rivals}
        with ExitStack() as stack:
            lasting = [] if name in workloads.START else rivals
            servers = {
                engine.name: stack.enter_context(serve(engine, model, workload.setting, threads))
                for engine in lasting
            }
            for server in servers.values():
                server.complete(workloads.random_ids(40, "warm"), 2)
            for turn in range(1 if workload.once else rounds):
                for engine in rivals:
                    if servers:
                        figures[engine.name].append(workload.run(servers[engine.name], turn))
                        continue
                    with serve(engine, model, workload.setting, threads) as server:
                        figures[engine.name].append(workload.run(server, turn))
        yield Result(model.stem, workload, figures)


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
        names = options.only or list(workloads.SHORT if index > 0 else workloads.ALL)
        for result in measure(model, names, rivals, options.threads, options.rounds):
            print(result.table_row() if results else report.table([result]), flush=True)
            results.append(result)
    if options.write:
        page = options.write / "performance.md"
        page.write_text(TABLE.sub(lambda _: report.table(results) + "\n", page.read_text()))
        (options.write / "comparison.svg").write_text(report.plot(results))


if __name__ == "__main__":
    main()
