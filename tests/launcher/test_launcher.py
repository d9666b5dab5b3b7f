"""./krait around a one-file project, with stand-ins for pip and for the conda client."""

import os
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

PROJECT = """cmake_minimum_required(VERSION 4.4)
set(CMAKE_CXX_COMPILER_FORCED ON)
project(stand_in CXX)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY bin)
add_executable(krait main.cc)
"""

PROGRAM = r"""#include <stdio.h>
#include <unistd.h>
int main(int argc, char** argv) {
  printf("%d\n%s\n%c\n", getpid(), getcwd(nullptr, 0), getchar());
  for (int i = 1; i < argc; ++i) puts(argv[i]);
  return 7;
}
"""

CLIENT = """#!/bin/sh
echo "$*" | tee -a "$HOME/installs"
while [ "$1" != --prefix ]; do shift; done
mkdir -p "$2/bin"
[ ! -e "$HOME/offline" ] && ln -s "$TOOLS/cmake" "$TOOLS/ninja" "$TOOLS/g++" "$2/bin"
"""

PYTHON = """#!/bin/sh
[ "$3" = download ] || exit 0
while [ "$1" != --dest ]; do shift; done
version=$(sed 's/.*==//; s/ --hash=sha256:.*//' "$2/requirements.txt")
[ ! -e "$HOME/no index" ] && tar -czf "$2/xgrammar-$version.tar.gz" -C "$HOME" "my clone/main.cc"
"""


class Clone:
    def __init__(self, home):
        self.home = home
        self.root = home / "my clone"
        shutil.copytree(ROOT / "scripts", self.root / "scripts")
        for name in ("krait", "environment.yml", "environment-nvcc.yml"):
            shutil.copy(ROOT / name, self.root)
        (self.root / "CMakeLists.txt").write_text(PROJECT)
        (self.root / "main.cc").write_text(PROGRAM)
        (home / "link").symlink_to("my clone/krait")
        for name, script in {"micromamba": CLIENT, "python3": PYTHON, "nvcc": ""}.items():
            (home / name).write_text(script)
            (home / name).chmod(0o755)
        cache = (ROOT / "build/CMakeCache.txt").read_text()
        self.tools = Path(re.search("^CMAKE_COMMAND:INTERNAL=(.*)", cache, re.MULTILINE)[1]).parent

    def launch(self, *arguments):
        environment = {"HOME": self.home, "PATH": f"{self.home}:{os.environ['PATH']}", "TOOLS": self.tools}
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        process = subprocess.Popen(["./link", *arguments], cwd=self.home, env=environment, text=True, **pipes)
        process.output, process.chatter = process.communicate("x", timeout=120)
        return process

    def installs(self, environment="build"):
        lines = (self.home / "installs").read_text().splitlines()
        return [line for line in lines if f"/{environment} " in line]


@pytest.fixture
def clone(tmp_path):
    return Clone(tmp_path)


def test_launches_at_the_same_time_set_up_once_and_become_the_program(clone):
    arguments = ["serve", "two words", "", "*", "$HOME"]
    with ThreadPoolExecutor() as pool:
        processes = list(pool.map(lambda _: clone.launch(*arguments), range(3)))
    for process in processes:
        assert process.returncode == 7, process.chatter
        assert process.output.splitlines() == [str(process.pid), str(clone.home), "x", *arguments]
    assert len(clone.installs()) == len(clone.installs("nvcc")) == 1
    assert clone.launch().chatter == ""


def test_what_is_stale_or_cut_is_made_again(clone):
    (clone.home / "offline").touch()
    assert "could not install environment.yml" in clone.launch().chatter
    (clone.home / "offline").unlink()
    assert clone.launch().returncode == 7

    (clone.root / "main.cc").write_text("not C++")
    assert "the build failed" in clone.launch().chatter
    (clone.root / "main.cc").write_text("int main() { return 8; }")
    assert clone.launch().returncode == 8
    assert len(clone.installs()) == 2

    with (clone.root / "environment.yml").open("a") as file:
        file.write("  - one-more=1.0  # a comment\r\n")
    assert "Building" in clone.launch().chatter
    assert clone.installs()[-1].endswith(" one-more=1.0")


def test_a_launch_goes_on_without_xgrammar_and_the_next_fetches_it(clone):
    def configured():
        cache = (clone.root / "build/CMakeCache.txt").read_text()
        return re.search(r"^KRAIT_XGRAMMAR_DIR:\w+=(.*)", cache, re.MULTILINE)[1]

    (clone.home / "no index").touch()
    process = clone.launch()
    assert (process.returncode, configured()) == (7, "")
    assert "could not fetch XGrammar" in process.chatter
    (clone.home / "no index").unlink()
    assert clone.launch().returncode == 7
    assert (Path(configured()) / "main.cc").exists()
