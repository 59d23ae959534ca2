"""Adds up JUnit reports, and lists the skipped tests, which Bazel's own summary hides."""

import sys
from collections import Counter
from xml.etree import ElementTree


def main(reports: list[str]) -> None:
    outcomes: Counter[str] = Counter()
    skips: Counter[str] = Counter()
    for report in reports:
        for case in ElementTree.parse(report).iter("testcase"):
            skipped = case.find("skipped")
            if skipped is not None:
                outcomes["skipped"] += 1
                skips[skipped.get("message", "").strip().splitlines()[-1]] += 1
            elif case.find("failure") is not None or case.find("error") is not None:
                outcomes["failed"] += 1
            else:
                outcomes["passed"] += 1
    for reason, count in skips.most_common():
        print(f"SKIPPED {count}: {reason}")
    print(", ".join(f"{outcomes[name]} {name}" for name in ("passed", "failed", "skipped")))


if __name__ == "__main__":
    main(sys.argv[1:])
