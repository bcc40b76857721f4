"""Finds the password in an `output_dir`, also in one that is mistyped and that no parser would accept."""

import re

_SCHEME = re.compile(r"(::)?[\w+.-]+://")
_PASSWORD = re.compile(
    r"""
      :.*@                                                    # before a host
    | (^|[?&;\s]) \w*(password|secret|token|key|sig)\w* \s*=  # as a parameter
    """,
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)
_IN_PLACE_OF_A_PORT = re.compile(r"://[^/:\[]*:(?!\d*(/|::|$))")
_LOGIN = re.compile(r"([\w+.-]+://)[^/?#:\[\]]*:[^/?#\[\]]*@([^@]*)")


def may_hold_password(url: str) -> bool:
    return bool(_PASSWORD.search(_SCHEME.sub("", url)) or _IN_PLACE_OF_A_PORT.search(url))


def without_logins(url: str) -> str:
    """Without each `user:password@` that stands where a parser looks for it."""
    return "::".join(match.expand(r"\1\2") if (match := _LOGIN.fullmatch(link)) else link for link in url.split("::"))
