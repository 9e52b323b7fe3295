"""What the names and values in a request usually mean."""

import hashlib
import re

# Proves that a form is ours to send, and never chooses what the answer holds.
CSRF = re.compile(r"csrf|xsrf|authenticity_token|requestverificationtoken", re.IGNORECASE)
PASSWORD = re.compile(r"passw|pwd|passphrase|passcode|client_?secret|(^|[\W_])pass($|[\W_])", re.I)
TOKEN = re.compile(r"token|ticket|nonce|csrf|xsrf|challenge|signature|secret", re.IGNORECASE)
CREDENTIAL = re.compile(
    r"auth|key|token|secret|pass|session|user(?!-agent)|account|tenant|cookie|proxy", re.I
)
_GENERATED = re.compile(r"\d|[a-z].*[A-Z]|^[a-f]+$|.{12}")


def looks_generated(value: str) -> bool:
    """Whether `value` is more like an id or a time than like a word or a small number."""
    return len(value) >= 6 and bool(_GENERATED.search(value))


def digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]
