"""Finds secrets in running text by their shape.

Nothing is judged by entropy, which would destroy tool-call ids and thinking signatures. Python's
`re` is only quick when a pattern starts with one literal character, so each search here is
either anchored on one or guarded by a cheaper test.
"""

import re
import string
from collections.abc import Callable

from graphtape.tape.secret_names import ENDINGS, is_secret_header, is_secret_name

REDACTED = "[redacted]"

# Matched at the start of each long word, which may be the tail of an escape such as \n or %3D.
_KEY_SHAPES = re.compile(
    r"""(?:(?<=\\)[nrt] | (?<=%)[0-9A-Fa-f]{2})?(
    sk-[\w-]{16,} | [sr]k_(?:live|test)_\w{16,} | whsec_\w{24,} | lsv2_\w{20,}
    | gh[pousr]_\w{20,} | github_pat_\w{20,} | glpat-[\w-]{16,} | npm_[A-Za-z0-9]{30,}
    | pypi-Ag[\w-]{30,} | xox[abeprs]-[\w-]{15,} | xapp-[\w-]{15,} | xai-[A-Za-z0-9]{30,}
    | A[KS]IA[A-Z0-9]{16}(?![\w+]) | AIza[\w-]{35}(?![\w+-]) | (?<=ya29\.)[\w.-]{20,}
    | hf_[A-Za-z0-9]{30,} | gsk_[A-Za-z0-9]{20,} | r8_[A-Za-z0-9]{30,} | pplx-[A-Za-z0-9]{30,}
    | tvly-[\w-]{20,} | nvapi-[\w-]{30,} | pcsk_\w{30,} | (?<=SG\.)[\w-]{16,}\.[\w-]{30,}
    | eyJ[\w-]{8,}\.eyJ[\w-]{4,}\.[\w-]*
    | (?<=[Bb]earer\ )(?![a-z]+\b)[\w.~+/-]+=*
    ) | [A-Za-z0-9+/]{200,} | [\w-]+""",
    re.VERBOSE | re.ASCII,
)
_KEY_CHARACTERS = frozenset(string.ascii_letters + string.digits + "_-")
_KEY_MASK = bytes(ord("x" if chr(byte) in _KEY_CHARACTERS else " ") for byte in range(256))
_LONG_WORD = b"x" * 16

_PRIVATE_KEY = re.compile(
    r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
    r"(?=(?:\s|\\+[rn])*+(?:[\w+/]{20}|[\w-]+:|\[))"
    r"(?:[\w\s+/=:,\\\[\]]++|-(?!----))*+(?:-----END [A-Z ]{0,40}-----)?"
)
# Printable ASCII only, or the bytes of an image would now and then pass for a URL. A password
# may hold `/` or `#`, so what begins like a port and a path is not one.
_URL_PASSWORD = re.compile(
    r"(://[\w.%+@-]{0,200}:)(?!\d{1,5}[/?#,])[!#-~]{1,200}?(?=@[\w.:\[\]-]+(?![\w.:\[\]-]*@))",
    re.ASCII,
)
# On a command line, or in the text of a list: `--password x`, `'--password', 'x'`.
_AFTER_OPTION = re.compile(r"""(--[\w-]{1,40})(?:(?: |["'], ["'])([^\s"'<\[$-][^\s"'\]]*))""")
_AFTER_HEADER = re.compile(r"""["']([\w-]{6,40})["'], b?["']([^"'\n]+)""")

_ENDING = f"(?i:{'|'.join(ENDINGS)})"
_AFTER_NAME = r"""{sign}(?:(?<={end}{sign})|(?<=["' ]{sign})(?:(?<={end}..)|(?<={end}["'\\]..)))"""
_SIGNS = [(sign, re.compile(_AFTER_NAME.format(sign=sign, end=_ENDING))) for sign in ":="]
_NAME_BACKWARDS = re.compile(r""" ?(?:["']\\?)?([\w.-]*)""")
# Too common as names, except in a URL's query or a connection string.
_SECRET_PARAMETERS = ("?key", "&key", ";pwd")
_CALL = re.compile(r"[A-Za-z_][\w.]*[(\[]")
_VALUE = re.compile(
    r"""[ \t]*(?:b?(?:
        \\"(?P<escaped>(?:[^\\\n]|\\(?!"))++) | "(?P<double>(?:[^"\\\n]|\\.)++)
        | '(?P<single>(?:[^'\\\n]|\\.)++))
    | (?P<scheme>(?i:bearer|basic|token|digest|api-?key|key|bot|negotiate|oauth|ssws)\ )?
        (?P<bare>[^\s"'&,;)\]}\\=\[{]
        [^\s"'&,;)\]}\\]*))""",
    re.VERBOSE,
)
_COOKIES = re.compile(r"""[ \t]*(?P<bare>[\w.-]+=[^\r\n"'\\]+)""")
_ALWAYS_A_VALUE = re.compile(r"(?i)password|passwd|passphrase|[_-]|apikey")
_DOTTED_NAME = re.compile(r"[a-z_]+(?:\.[A-Za-z_]+)*")
_PARAMETERS = frozenset({"token", "api_key", "access_token", "auth", "credentials", "cookies"})
_DATE = re.compile(r"\d{4}-\d\d-\d\d\.?")
_NO_VALUE = frozenset({"None", "null", "true", "false", "True", "False", "str", "string", "int"})

is_generated_id = re.compile(r"(?:lc_run--)?[0-9a-f]{8}-[0-9a-f-]{27}(?:-[0-9]{1,3})?").fullmatch
"""Alone in a string, a UUID has none of the shapes here."""


def redact_shapes(text: str) -> str:
    """Returns `text` itself when it is clean."""
    words = text.encode("ascii", "replace").translate(_KEY_MASK)
    if (first := words.find(_LONG_WORD)) >= 0:
        text = _redact_keys(text, words, first)
    if "-" in text and "-----BEGIN" in text:
        text = _PRIVATE_KEY.sub(REDACTED, text)
    if "@" in text:
        text = _URL_PASSWORD.sub(rf"\1{REDACTED}", text)
    if "-" in text and "--" in text:
        text = _redact_second(text, _AFTER_OPTION, is_secret_name)
    if "(" in text and ("('" in text or "(b'" in text):
        text = _redact_second(text, _AFTER_HEADER, is_secret_header)
    for sign, after_name in _SIGNS:
        if sign in text and after_name.search(text):
            text = _redact_assignments(text, after_name)
    return text


def _redact_keys(text: str, words: bytes, position: int) -> str:
    kept, done = [], 0
    while (start := words.find(_LONG_WORD, position)) >= 0:
        # The last two alternatives step over a harmless word, or a whole image in base64.
        word = _KEY_SHAPES.match(text, start)
        assert word is not None
        position = word.end()
        if word.lastindex:
            kept += [text[done : word.start(1)], REDACTED]
            done = position
    return "".join([*kept, text[done:]]) if kept else text


def _redact_second(text: str, pair: re.Pattern[str], is_secret: Callable[[str], object]) -> str:
    def replace(match: re.Match[str]) -> str:
        # Capitals stand for the value in a usage message.
        if not is_secret(match[1]) or (match[2].isupper() and match[2].replace("_", "").isalpha()):
            return match[0]
        return match[0].removesuffix(match[2]) + REDACTED

    redacted = pair.sub(replace, text)
    return text if redacted == text else redacted


def _redact_assignments(text: str, after_name: re.Pattern[str]) -> str:
    """Handles `password=x`, `Authorization: Basic x` and `"api_key": "x"`."""
    kept, done = [], 0
    for sign in after_name.finditer(text):
        if sign.start() >= done and (secret := _assigned_secret(text, sign.start())):
            kept += [text[done : secret[0]], REDACTED]
            done = secret[1]
    return "".join([*kept, text[done:]]) if kept else text


def _name_ending(text: str) -> str:
    backwards = _NAME_BACKWARDS.match(text[::-1])
    return backwards[1][::-1] if backwards else ""


def _assigned_secret(text: str, sign: int) -> tuple[int, int] | None:
    before = text[max(sign - 48, 0) : sign]
    name = _name_ending(before)
    if not is_secret_name(name) and before[-4:].lower() not in _SECRET_PARAMETERS:
        return None
    if "cookie" in name.lower() and (cookies := _COOKIES.match(text, sign + 1)):
        return cookies.span("bare")
    value = _VALUE.match(text, sign + 1)
    if value is None or value.lastgroup is None:
        return None
    bare = value["bare"]
    if bare is None:
        # A token beside its log-probability is a piece of the model's reply.
        rest_of_line = text[value.end() : value.end() + 200].partition("\n")[0]
        is_logprob = name == "token" and "logprob" in rest_of_line
        return None if is_logprob else value.span(value.lastgroup)
    if value["scheme"]:
        return value.span("bare")
    if bare in _NO_VALUE or _CALL.match(bare) or _is_code(bare, spaced=before.endswith(" ")):
        return None
    if text[sign] == ":" and _is_prose(name, bare, text[value.end() : value.end() + 2]):
        return None
    return value.span("bare")


def _is_code(value: str, *, spaced: bool) -> bool:
    """As `token=self.token` and `auth = request.auth` are, which name a value but hold none."""
    if not _DOTTED_NAME.fullmatch(value):
        return False
    return value.startswith("self.") or value in _PARAMETERS or (spaced and not value.isalpha())


def _is_prose(name: str, value: str, following: str) -> bool:
    """As "the secret: nobody knows" and "Prior authorization: 2030-01-03" are."""
    if _DATE.fullmatch(value):
        return True
    if not value.rstrip(".!?").isalpha() or len(value) >= 20:
        return False
    goes_on = following[:1] == " " and following[1:].islower() and len(value) < 7
    return goes_on or not _ALWAYS_A_VALUE.search(name)
