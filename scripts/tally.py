"""Sums JUnit reports into one line, and fails if a test did: tally.py REPORT..."""

import sys
from pathlib import Path
from xml.etree import ElementTree


def outcomes(report: Path) -> list[bool]:
    """Whether each test that ran passed. A program that died wrote no report, and counts as one failure."""
    if not report.exists():
        return [False]
    cases = [{child.tag for child in case} for case in ElementTree.parse(report).iter("testcase")]
    return [not tags & {"failure", "error"} for tags in cases if "skipped" not in tags]


if __name__ == "__main__":
    passed = [outcome for report in sys.argv[1:] for outcome in outcomes(Path(report))]
    print(f"{passed.count(True)} passed, {passed.count(False)} failed")
    sys.exit(not passed or not all(passed))
