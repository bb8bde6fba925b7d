"""Learns the rhythm of a trainer's output, and decides which changes are worth a line in its log."""

from trainmedic.supervisor.observations import Watch

BEATS_IN_A_RHYTHM = 20
# Output is one beat however much of it comes within this share of the minimum, so that a banner is no rhythm.
_BEAT_SHARE = 1 / 600
# This many silences and rests are reported as soon as they begin, and one more after each 72 minimums, or six hours.
PROMPT_REPORTS, _MINIMUMS_PER_REPORT = 6, 72
_UNUSUAL_FACTOR = 2


class Rhythm:
    def __init__(self, watch: Watch, now: float, earlier: "Rhythm | None" = None) -> None:
        """An earlier attempt that got as far as training has shown how long this command may rest on the way."""
        self.first_output: float | None = None
        self.was_learned: bool = earlier is not None and (earlier.is_learned or earlier.was_learned)
        self.longest_rest: float = earlier.longest_rest if earlier else 0.0
        self.last_output, self.longest_pause = now, 0.0
        self._watch, self._beats, self._next_beat = watch, 0, now
        self._credit, self._credited = float(PROMPT_REPORTS), now

    @property
    def is_learned(self) -> bool:
        return self._beats > BEATS_IN_A_RHYTHM

    @property
    def is_sparing(self) -> bool:
        return self._credit < 1

    def note_output(self, now: float) -> None:
        """Runs for every chunk of output."""
        if self.first_output is None:
            self.first_output = now
        elif now - self.last_output > self.longest_pause:
            self.longest_pause = now - self.last_output
        self.last_output = now
        if now >= self._next_beat:
            self._beats, self._next_beat = self._beats + 1, now + self._watch.minimum * _BEAT_SHARE

    def claim_report_of_silence(self, now: float) -> bool:
        return self._claim(now, now - self.last_output, self._watch.silence, self.longest_pause)

    def claim_report_of_rest(self, now: float, rest: float) -> bool:
        return self._claim(now, rest, self._watch.rest, self.longest_rest)

    def _claim(self, now: float, seconds: float, least: float, longest: float) -> bool:
        """Once the credit is spent, each report needs twice the time of the one before, so there can be few more."""
        earned = (now - self._credited) / (_MINIMUMS_PER_REPORT * self._watch.minimum)
        self._credit, self._credited = min(PROMPT_REPORTS, self._credit + earned), now
        if seconds < least or (self.is_sparing and seconds < _UNUSUAL_FACTOR * longest):
            return False
        self._credit -= not self.is_sparing
        return True
