"""Creates a conda environment where no conda client is installed: create_environment.py PREFIX PACKAGE..."""

import asyncio
import re
import sys

import rattler


async def create(prefix: str, packages: list[str]) -> None:
    # rattler does not read conda's NAME=VERSION=BUILD.
    specs = [re.sub(r"^([\w.-]+)=([\w.]+)=", r"\1 \2.* ", package) for package in packages]
    records = await rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect())
    # The compiler's link script is what makes programs find the environment's libraries.
    await rattler.install(records, target_prefix=prefix, execute_link_scripts=True)


if __name__ == "__main__":
    asyncio.run(create(sys.argv[1], sys.argv[2:]))
