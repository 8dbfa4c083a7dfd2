"""What a piece of work changed, or would change, and what it has to tell the admin."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass
class Report:
    changed: bool = False
    diff: list[dict[str, str]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    summary: list[str] = field(default_factory=list)
    """The changes in words, such as "containerd restarted", for the end of a run."""
    reloads_systemd: bool = False
    """Whether a change includes a reload of systemd, by us or by a package's script."""
    unrecorded: bool = False
    """Whether a dry run found the node's record behind, which only a real run brings up to date."""

    def note(self, subject: str, before: str, after: str) -> None:
        """Report a change, as `--diff` shows it."""
        self.changed = True
        self.diff.append(diff_entry(subject, _as_lines(before), _as_lines(after)))

    def did(self, words: str) -> None:
        """Report a change in words."""
        self.changed = True
        self.summary.append(words)

    def add(self, other: Report) -> None:
        self.changed |= other.changed
        self.diff += other.diff
        self.warnings += other.warnings
        self.summary += other.summary
        self.reloads_systemd |= other.reloads_systemd
        self.unrecorded |= other.unrecorded


def diff_entry(subject: str, before: str, after: str) -> dict[str, str]:
    """One item of a result's `diff` list."""
    return {"before_header": subject, "after_header": subject, "before": before, "after": after}


def _as_lines(text: str) -> str:
    return text if not text or text.endswith("\n") else f"{text}\n"
