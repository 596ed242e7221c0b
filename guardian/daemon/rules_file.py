"""Loads the daemon's rules, and reloads them when they change. If new rules are invalid, the old ones stay."""

from contextlib import suppress
from pathlib import Path

from guardian.daemon.logs import log
from guardian.daemon.senders import require_senders
from guardian.model.errors import GuardianError
from guardian.rules.lint import warnings
from guardian.rules.load import Source, load_rules, read_sources
from guardian.rules.schema import Rules


class RulesFile:
    def __init__(self, path: Path | None, *, has_webhook: bool) -> None:
        self._path, self._has_webhook = path, has_webhook
        self._loaded = self._seen = self._sources()
        self.rules = self._load()
        self.valid, self.reloads = True, 0

    def reload(self, *, at_once: bool = False) -> bool:
        """Reloads the rules if their files have changed, or if `at_once` is set. Returns whether rules were loaded."""
        sources = self._sources()
        # A file that is being saved is empty for a moment, and empty rules are valid. So the file must have the same
        # text in two reads.
        steady, self._seen = sources == self._seen, sources
        if not at_once and (sources == self._loaded or not steady):
            return False
        self._loaded = sources
        try:
            rules = self._load()
        except GuardianError as error:
            self.valid = False
            for line in (*str(error).splitlines(), "the new rules are refused, and the old ones stay in force"):
                log("error", line)
            return False
        if rules != self.rules:  # Cached verdicts stay valid while the rules are the same object.
            self.rules = rules
        self.valid = True
        self.reloads += 1
        log("info", "the rules were reloaded")
        return True

    def _load(self) -> Rules:
        rules = load_rules(self._path)
        require_senders(rules)
        for warning in warnings(rules):
            log("warning", warning)
        if rules.protect and not self._has_webhook:
            log("warning", "the rules have 'protect', which protects nothing without the admission webhook")
        return rules

    def _sources(self) -> list[Source] | None:
        """Returns the files' text.

        Their times are of no use, because a mounted ConfigMap changes by a swap of links.
        """
        with suppress(GuardianError):
            return read_sources(self._path) if self._path else []
        return None
