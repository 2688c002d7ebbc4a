"""What the name of a column stands for, and its unit of time, however people spell them."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

from spikewatt.errors import UserError

_WORDS_BY_ROLE = {
    "t": "t ts time times timestamp timestamps stamp stamps",
    "x": "x xs col cols column columns",
    "y": "y ys row rows",
    "p": "p ps pol pols polarity polarities sign signs on",
    "class": "class label gesture",
    "start": "start begin onset from",
    "end": "end stop to",
}
_WORDS_BY_MICROS = {
    1e6: "s sec secs second seconds",
    1e3: "ms msec msecs msecond mseconds milli millis millisec millisecs millisecond milliseconds",
    1.0: "us usec usecs usecond useconds mus micro micros microsec microsecs microsecond microseconds",
    1e-3: "ns nsec nsecs nsecond nseconds nano nanos nanosec nanosecs nanosecond nanoseconds",
}
_FILLERS = (
    "abs absolute addr address camera coord coords coordinate coordinates device dvs elapsed epoch ev event "
    "events field float format gyro header id idx imu in index int is of off pix pixel pixels pos position "
    "px rel relative sample sensor spike unix utc"
)
_ROLES = {word: role for role, words in _WORDS_BY_ROLE.items() for word in words.split()}
_MICROS = {word: micros for micros, words in _WORDS_BY_MICROS.items() for word in words.split()}
_KNOWN = "|".join(sorted([*_ROLES, *_MICROS, *_FILLERS.split()], key=len, reverse=True))
_RUN_TOGETHER = re.compile(f"({_KNOWN})({_KNOWN})??({_KNOWN})??({_KNOWN})??")
_TIMES = ("t", "start", "end")
_TITLES = {"t": "the time", "p": "the polarity", "class": "the class", "start": "the start", "end": "the end"}


def words(name: str) -> list[str]:
    """Split a name at punctuation and capitals. Other symbols stay, since each may be part of a unit."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", name)).lower()
    spaced = re.sub(r"""[\s_\-.,:/()\[\]{}<>#'"]+""", " ", spaced.replace("μ", "u"))
    spaced = re.sub(r"\b([mun]|milli|micro|nano) (?=s)", r"\1", spaced)  # as in "uS" and "micro-seconds"
    return re.sub(r"\bsince (the )?(start|epoch)\b", "", spaced).split()


def _known_words(name: str) -> list[str] | None:
    """The words of a name, with those that run together set apart. None if one of them is unknown."""
    matches = [_RUN_TOGETHER.fullmatch(word) for word in words(name)]
    if not all(matches):
        return None
    return [word for match in matches if match for word in match.groups() if word]


def _role_of_whole(name: str) -> str | None:
    known = _known_words(name) or []
    roles = {_ROLES[word] for word in known if word in _ROLES}
    units = {_MICROS[word] for word in known if word in _MICROS}
    if roles & {"start", "end"}:
        roles.discard("t")
    elif units:
        roles.add("t")
    return roles.pop() if len(roles) == 1 and len(units) <= 1 else None


@lru_cache(maxsize=1024)
def role_of(name: str) -> str | None:
    """Which of t, x, y, p, class, start and end a name stands for, if it is understood whole.

    A remark in brackets is passed over, but not after a time, where it may be a unit.
    """
    without_remark = _role_of_whole(re.sub(r"[(\[].*", "", name))
    if without_remark and without_remark not in _TIMES:
        return without_remark
    return _role_of_whole(name)


def micros_in(name: str) -> float | None:
    """The µs in one unit of a column of times, if its name states a unit."""
    return next((_MICROS[word] for word in _known_words(name) or () if word in _MICROS), None)


def is_unit(cell: str) -> bool:
    """Whether a cell reads like a unit: one of time or of pixels, a rate, or anything in brackets."""
    return bool(micros_in(cell) or re.fullmatch(r"px|pixels?|-|.*/s|[(\[].*", cell))


def mentions_time(text: str) -> bool:
    return any(_ROLES.get(part) in _TIMES for word in words(text) for part in _known_words(word) or ())


def is_mostly_names(text: str, columns: int) -> bool:
    """Whether a line reads like the names of that many columns, and not like a sentence."""
    known = [word for word in words(text) if _known_words(word)]
    return len(known) >= columns and 2 * len(known) > len(words(text))


def candidates(role: str, names: Sequence[str]) -> list[str]:
    """The plainest of the names that stand for a role: `t` goes before `time`, and that before `gyro_t`."""
    ranks = [((len(words(name)), words(name) != [role]), name) for name in names if role_of(name) == role]
    return [name for rank, name in ranks if rank == min(ranks)[0]]


def quoted(names: Sequence[str]) -> str:
    return ", ".join(repr(name[:40]) for name in names[:8])


def pick(source: str, names: Sequence[str], roles: Sequence[str]) -> list[str]:
    """The name that stands for each role. Raises a UserError that names what is not understood."""
    by_role = {role: candidates(role, names) for role in roles}
    for role, fitting in by_role.items():
        title = _TITLES.get(role, role)
        if len(fitting) > 1:
            raise UserError(f"{source} has several columns for {title}: {quoted(fitting)}. Keep one.")
        if not fitting:
            raise _missing(source, role, [name for name in names if [name] not in by_role.values()])
    return [fitting[0] for fitting in by_role.values()]


def _missing(source: str, role: str, unused: Sequence[str]) -> UserError:
    cause = f"{source} has no column for {_TITLES.get(role, role)}"
    wanted = f"{role}_s, {role}_ms, {role}_us or {role}_ns" if role in _TIMES else role
    if not unused:
        return UserError(f"{cause}. Add one, named {wanted}.")
    if role in _TIMES:
        unused = [name for name in unused if mentions_time(name)] or unused
    verb = "is" if len(unused) == 1 else "are"
    return UserError(f"{cause}: {quoted(unused)} {verb} not understood. Name that column {wanted}.")
