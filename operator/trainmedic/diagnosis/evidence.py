"""Makes the text that is kept of a failure: quotes, the kept log and the fingerprint.

That text is stored in the cluster and shown to people, so all of it is bounded, printable and free of known secrets.
"""

import hashlib
import re
from collections.abc import Sequence
from datetime import timedelta
from functools import cache

from trainmedic.diagnosis.logs.lines import LogLine, parse_time
from trainmedic.diagnosis.logs.prefilter import has_match, locate
from trainmedic.diagnosis.model import Diagnosis, Hypothesis, PodDiagnosis, Termination
from trainmedic.util.text import sanitize

MAX_EVIDENCE = 1000
TAIL_LINES, TAIL_BYTES = 200, 16 << 10
_LINE_WIDTH = 600
_TAIL_WIDTH = 2000
_BEFORE, _AFTER = 60, 10  # This many lines are kept around the evidence.
_EMPTY_LOG, _LATE_LOG = "The log is empty", "The log begins"
_MAX_FIRST_LINE_DELAY = timedelta(minutes=2)


def quote(text: str, pattern: str = "") -> str:
    """A long line is cut to the part where the pattern matched."""
    text = mask_secrets(text).strip()
    if pattern and len(text) > _LINE_WIDTH and (start := locate(pattern, text)) > _LINE_WIDTH // 2:
        text = "…" + text[start - _LINE_WIDTH // 6 :]
    return sanitize(text, _LINE_WIDTH)


def join_quotes(quotes: list[str]) -> str:
    text = "\n".join(dict.fromkeys(quotes))
    return text if len(text) <= MAX_EVIDENCE else text[: MAX_EVIDENCE - 1] + "…"


def select_kept_lines(lines: list[LogLine], evidence: int | None) -> tuple[str, str]:
    """Returns the end of the log, and the lines around the evidence if it lies before that."""
    tail = _take_last_lines(lines, TAIL_LINES, TAIL_BYTES)
    earlier = lines[: len(lines) - len(tail)]
    position = next((i for i, line in reversed(list(enumerate(earlier))) if line.number == evidence), None)
    if position is None:
        return "\n".join(tail), ""
    # Long lines after the evidence must not crowd it out.
    after = _take_last_lines(earlier[position + 1 : position + 1 + _AFTER], _AFTER, TAIL_BYTES // 4)
    return "\n".join(tail), "\n".join(
        [*_take_last_lines(earlier[: position + 1], _BEFORE, TAIL_BYTES * 3 // 4), *after]
    )


def describe_missing_start(head: bytes, termination: Termination) -> str:
    """`head` is the start of a log that was read whole. The API serves only its newest file, and does not say so."""
    if not head:
        return f"{_EMPTY_LOG}: the kubelet has rotated it, or the container wrote nothing."
    first_written = parse_time(head.partition(b" ")[0].decode(errors="replace"))
    if first_written and termination.started_at and first_written - termination.started_at > _MAX_FIRST_LINE_DELAY:
        late = int((first_written - termination.started_at).total_seconds())
        return f"{_LATE_LOG} {late} s after the container started, so the kubelet may have rotated the cause away."
    return ""


def has_missing_start(pod: PodDiagnosis) -> bool:
    return pod.gap.startswith((_EMPTY_LOG, _LATE_LOG))


def _take_last_lines(lines: list[LogLine], count: int, bytes_left: int) -> list[str]:
    kept: list[str] = []
    following = ""
    for line in reversed(lines[-count:]):
        rank = "" if line.rank is None else f"[rank{line.rank}]: "
        # A key's last line is too short to be recognised by itself.
        ends_a_key = "-----END" in following and "PRIVATE KEY" in following
        text = sanitize(rank + (MASK if ends_a_key else mask_secrets(line.text[: 2 * _TAIL_WIDTH])), _TAIL_WIDTH)
        following = line.text
        bytes_left -= len(text.encode()) + 1
        if bytes_left < 0:
            break
        kept.append(text)
    return kept[::-1]


def render_kept_log(diagnosis: Diagnosis, pods: Sequence[PodDiagnosis], *, rank_zero: str) -> str:
    """Joins the culprit's evidence and last lines with those of the pod `rank_zero`. Empty logs give an empty text."""
    by_pod = {each.pod: each for each in pods}
    kept = [by_pod[pod] for pod in dict.fromkeys((diagnosis.pod, rank_zero)) if pod in by_pod]
    # A culprit that stalled wrote no error, so the evidence is in a victim's log.
    if not any(_has_evidence(each, diagnosis) for each in kept):
        kept += [each for each in pods if _has_evidence(each, diagnosis)][:1]
    texts = {each.pod: text for each in kept if (text := _render_section(each))}
    if texts.keys() <= {diagnosis.pod}:
        return texts.get(diagnosis.pod, "")
    return "\n\n".join(f"==> {pod} <==\n{text}" for pod, text in texts.items())


def _has_evidence(pod: PodDiagnosis, diagnosis: Diagnosis) -> bool:
    return pod.hypothesis.line is not None and pod.hypothesis.evidence in diagnosis.evidence


def _render_section(pod: PodDiagnosis) -> str:
    if not pod.tail:
        return ""  # The incident's evidence already says that the log is empty.
    earlier = f"{pod.before_tail}\n[...]" if pod.before_tail else ""
    return "\n".join(filter(None, (pod.gap and f"[{pod.gap}]", earlier, pod.tail)))


_VARIABLE = re.compile(
    "|".join(
        (
            r"\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b",
            r"\btmp\w{6,}|\btorchelastic_\w+/[\w-]+",
            r"(?<![a-z0-9])(?=[a-z0-9]{8})[a-z]*+\d++[a-z][a-z0-9]*+",  # This matches a generated name.
            r"(?-i:(?:\b(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun),? )?(?:Jan|Feb|Ma[ry]|Apr|Ju[nl]|Aug|Sep|Oct|Nov|Dec) *)\d+",
            r"(?:(?<!\w)-)?(?:0x[0-9a-f]++|(?:(?<![a-f])(?=[0-9a-f]{5})[a-f]++)?\d[0-9a-f]*+)"
            r"(?:[.:-][a-f]*+\d[0-9a-f]*+)*+(?: ?[kmgt]i?b\b| bytes)?",
        )
    ),
    re.IGNORECASE,
)
_FRAME = re.compile(r'\s*File "(?:.*[/\\])?(?P<file>.*)", (?P<place>line \d+, in \S+)$')
_FRAME_SEARCH_LINES = 200  # Other ranks' lines may stand between a frame and its exception.


def compute_fingerprint(hypothesis: Hypothesis) -> str:
    """The same error gives the same fingerprint, whatever the rank, process, time, address or size."""
    first = hypothesis.evidence.partition("\n")[0]
    message = hypothesis.evidence if first.endswith(":") else first
    template = " ".join(_VARIABLE.sub("#", message).split())
    if template.endswith("…"):  # Where the quote was cut depends on the width of its numbers.
        template = template[:160]
    parts = (hypothesis.failure_class, hypothesis.signature, template, hypothesis.raised_at)
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:12]


def find_raising_frame(lines: Sequence[LogLine], position: int) -> str:
    """Two bugs can have one message, so the innermost frame tells them apart. Its folder varies, and is left out."""
    for line in reversed(lines[max(position - _FRAME_SEARCH_LINES, 0) : position]):
        if line.writer == lines[position].writer:
            if frame := _FRAME.match(line.text):
                return f"{_VARIABLE.sub('#', frame['file'])}, {frame['place']}"
            if not line.text[0].isspace():
                break
    return ""


MASK = "***"

# Most lines have none of these, and are spared the patterns below.
_SUSPICIOUS = (
    "pass|pwd|secret|credential|token([^s]|$)|key|auth|jwt|cookie|bearer|login|curl|hooks|://|sig|code=|policy="
    r"|(^|[\s'\"])-u"
)
# Every repeat is bounded or possessive, so that no text makes these slow.
_PASSWORD = r"(?:pass(?:words?|wd|phrase)|_pass|pwd)"
_NAME = (
    rf"(?:{_PASSWORD}|secret|credentials?|jwt|(?<![a-z])auth"
    r"|(?<![be]os_)(?<!pad_)(?<!unk_)(?<!sep_)(?<!cls_)(?<!mask_)(?<!unexpected )token"
    r"|(?:api|access|account|secret|private|auth|license|client|session|encryption|wandb)[ _-]?key(?:[_-]?id)?)"
)
_QUOTE = r"""\\?["']"""
_QUOTED = r"""b?(?:\\"(?:(?!\\").)++(?:\\")?|"(?:\\.|[^"\\\n])++"?|'(?:\\.|[^'\\\n])++'?)"""
_VALUE = rf"(?:{_QUOTED}|[^\s,;&)}}\]]++)"
# Megatron prints its arguments behind a row of dots.
_ASSIGNMENT = rf"(?:{_QUOTE})?\s{{0,40}}+(?:=>|[:=](?!:)|%3D|\.{{3,80}}+)\s{{0,80}}+(?!(?:None|null|True|False)\b)"
_NO_NUMBER = r"(?!\d{1,6}(?:\.\d++)?(?![\w-]))"
_KEEP_THEN_HIDE = (
    rf"((?:authorization|cookie){_ASSIGNMENT})(?:{_QUOTED}|.++)",
    r"""(\bbearer\s{1,4}["']?)[\w.~+/=-]{8,}+""",
    r"(://[^\s/:@]{0,256}+:)(?:[^\s/]{1,512}|(?!\d{1,5}/)[^\s@]{1,512}+)(?=@)",
    r"(://)[\w-]{20,256}+(?=@)",
    r"([?&](?:[\w-]{0,20}signature|sig|key|code|policy)=)[^\s&\"']++",
    r"(hooks\.slack\.com/\w{1,20}/|discord\.com/api/webhooks/)[\w/-]++",
    rf"({_PASSWORD}{_ASSIGNMENT})(?:{_QUOTED}|\S++)",
    rf"({_NAME}{_ASSIGNMENT}){_NO_NUMBER}{_VALUE}",
    rf"((?-i:(?<![A-Z])(?:KEY|PASS|PASSWORD|SECRET|TOKEN)(?:_[A-Z0-9]{{1,20}}+){{0,3}}+){_ASSIGNMENT}){_NO_NUMBER}{_VALUE}",
    rf"""({_NAME}{_QUOTE}, ?(?:{_QUOTE}value{_QUOTE}: ?)?)(?={_QUOTE}(?:[^"'\s]{{0,40}}\d|[^"'\s]{{16}})){_QUOTED}""",
    rf"((?<![\w-])--[\w-]{{0,40}}?{_NAME}(?:\s{{1,4}}|{_QUOTE}, ))(?!['\"]?-){_VALUE}",
    rf"({_NAME}(?: is)?[\s>]{{1,4}}+)(?=[\w+/]{{0,40}}\d)[\w+/=]{{16,}}+",
    rf"(\b(?:sshpass|(?:docker|podman|registry) login\b.{{0,200}}?) -p ?){_VALUE}",
    # A command that is told a user with -u is told the password with -p.
    r"""((?<![\w-])(?-i:-u)(?!['",\s]{1,4}+(?:-|\S{1,200}\.py\b)).{1,200}?[\s'"](?-i:-p)(?:['"], ['"]| )?+)"""
    r"""(?![\d:]++(?![^\s'"]))[^\s'"-][^\s'"]*+""",
    # Clients of object stores take an address, a name and a secret, in that order.
    r"(://\S{1,256}+ [\w.@-]{3,128}+ )(?-i:(?=\S{0,128}[a-z])(?=\S{0,128}[A-Z])(?=\S{0,128}\d))"
    r"(?!/)[\w+/=!@#$%^&*-]{8,128}+(?= --|\s*+$)",
    r"(\bcurl\b.{0,200}? (?:-u|--user) ?[^\s:]{1,100}+:)\S++",
    r"(wandb login\s{1,4}(?:--relogin )?)\w{20,}+",
)
_MENTION = re.compile(r"(?:pass(?:word|wd)|secret|credential|token|key|auth)s?(?![a-z])", re.IGNORECASE)
_LONG_WORD = re.compile(r"[A-Za-z0-9]{20,}+")
_DIGITS = re.compile(r"\d+")
_SHORTEST_TOKEN = 19
_KNOWN_TOKEN = re.compile(
    r"(?:(?<![A-Za-z0-9])|(?<=\\[nt]))(?:"
    r"(?:hf|gh[pousr]|github_pat|gsk|wandb_v1|npm|[sr]k_live)_\w{16,}+|(?:sk|glpat|nvapi|pypi|xox[a-z])-[\w-]{16,}+"
    r"|(?:AKIA|ASIA)[A-Z0-9]{16}|AIza[\w-]{30,}+|ya29\.[\w.-]{20,}+|dapi[0-9a-f]{32}|eyJ[\w-]{8,2000}+\.[\w.-]{8,}+)"
)
_PRIVATE_KEY = re.compile(
    r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY[A-Z ]{0,10}-----"
    r"(?:[A-Za-z0-9+/=]{16,}+|\s|\\n|[A-Za-z0-9+/=]++(?=\s*+-----|\\n))*+"
)
# A key's body may come without its heading, or a line at a time. A path looks similar, but has more slashes.
_KEY_BODY = re.compile(r"(?<!\S)(?=\S{0,76}[a-z])(?=\S{0,76}[A-Z])(?!/(?:\w*+/){3})[A-Za-z0-9+/]{60,76}+={0,2}$", re.M)


def mask_secrets(text: str) -> str:
    text = _PRIVATE_KEY.sub(MASK, text)
    if has_a_long_word := max(map(len, text.split()), default=0) >= _SHORTEST_TOKEN:
        text = _KNOWN_TOKEN.sub(MASK, _KEY_BODY.sub(MASK, text))
    for pattern in _compile_secret_patterns() if has_match(_SUSPICIOUS, text) else ():
        text = pattern.sub(rf"\1{MASK}", text)
    if has_a_long_word and (mention := _MENTION.search(text)):
        text = text[: mention.end()] + _LONG_WORD.sub(_mask_if_random, text[mention.end() :])
    return text


def _mask_if_random(word: re.Match[str]) -> str:
    """Digits are scattered through a generated secret, and hardly ever through a name."""
    return MASK if len(_DIGITS.findall(word[0])) >= 3 else word[0]


@cache
def _compile_secret_patterns() -> list[re.Pattern[str]]:
    return [re.compile(pattern, re.IGNORECASE) for pattern in _KEEP_THEN_HIDE]
