"""The text that ends a run: failures, figures, and a table. It is short, since a remote host may return only a tail."""

import re
import textwrap
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from .commands import Outcome, Verdict

MOST_CHARACTERS = 11_000
MOST_CHARACTERS_OF_FIGURES = 5_000
MOST_FAILURES_SHOWN = 8
# The stack that Python prints at a crash has dozens of these.
TEST_RUNNERS_FRAME = re.compile(r'^  File ".*/(_pytest|pluggy|xdist|execnet)/.* in \S+\n', re.MULTILINE)


@dataclass(frozen=True)
class StageResult:
    name: str
    seconds: float
    outcomes: Sequence[Outcome]

    def having(self, verdict: Verdict) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if outcome.verdict == verdict]

    @property
    def verdict(self) -> Verdict:
        return "FAILED" if self.having("FAILED") else "passed" if self.having("passed") else "skipped"


def shortened(text: str, most: int) -> str:
    """Keeps the start, where the first error is, and more of the end, where a summary is."""
    gap = "\n[...]\n"
    kept = max(most - len(gap), 0)
    return text if len(text) <= most else text[: kept // 4] + gap + text[len(text) - kept + kept // 4 :]


def headline(outcome: Outcome) -> str:
    reason = f" ({outcome.reason})" if outcome.reason else ""
    return f"{outcome.name}: {outcome.verdict} after {outcome.seconds:.1f} s{reason}"


def failures(results: Sequence[StageResult], most: int) -> str:
    """Each stage's first failure comes before any stage's second, since those of one stage often share a cause."""
    ranked = [(rank, result.name, each) for result in results for rank, each in enumerate(result.having("FAILED"))]
    shown = sorted(ranked, key=lambda entry: entry[0])[:MOST_FAILURES_SHOWN]
    texts = [f"\n-- {stage}, {headline(each)}\n{TEST_RUNNERS_FRAME.sub('', each.output)}" for _, stage, each in shown]
    return "".join(shortened(text, most // len(texts)) for text in texts)


def figures(results: Sequence[StageResult]) -> str:
    outcomes = [(result.name, outcome) for result in results for outcome in result.outcomes if outcome.figures]
    return "".join("\n".join([f"\n-- {stage}, {each.name}", *each.figures, ""]) for stage, each in outcomes)


def details(result: StageResult) -> str:
    counts = Counter(outcome.verdict.lower() for outcome in result.outcomes)
    notes = [outcome.name for outcome in result.having("FAILED")]
    notes += {outcome.reason for outcome in result.having("skipped")}
    tally = ", ".join(f"{count} {verdict}" for verdict, count in counts.items())
    return textwrap.shorten(f"{tally}: {'; '.join(notes)}" if notes else tally, 200)


def table(results: Sequence[StageResult]) -> str:
    rows = [f"{result.name:13}{result.verdict:9}{result.seconds:7.1f}  {details(result)}" for result in results]
    return "\n".join([f"{'Stage':13}{'Result':9}Seconds  Commands", *rows])


def report(results: Sequence[StageResult], title: str) -> str:
    ending = f"{shortened(figures(results), MOST_CHARACTERS_OF_FIGURES)}\n{title}\n{table(results)}"
    return failures(results, MOST_CHARACTERS - len(ending)) + ending
