"""What reading a key or a value gives."""

from collections.abc import Callable
from dataclasses import dataclass, field

from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes, PublicKeyTypes

from pudica.validators.errors import InputError
from pudica.validators.keys.secret import Secret

# Called with the file's name when a key turns out to be encrypted.
PasswordSource = Callable[[str], bytes]


def no_password(name: str) -> bytes:
    """Refuse an encrypted key: the password source for callers that have none."""
    raise InputError(f"{name} is encrypted, and no password was given")


@dataclass
class KeyMaterial:
    """The keys and secrets in a file or in one of its values. A certificate is a public key."""

    private: list[PrivateKeyTypes] = field(default_factory=list, repr=False)
    public: list[PublicKeyTypes] = field(default_factory=list)
    secrets: list[Secret] = field(default_factory=list)  # those that are no part of `private`
    gaps: list[str] = field(default_factory=list)  # what is not searched, each as a noun phrase

    @property
    def has_secrets(self) -> bool:
        """Whether there is anything to search for."""
        return bool(self.private or self.secrets)

    def extend(self, other: "KeyMaterial") -> None:
        """Add all that another has."""
        self.private += other.private
        self.public += other.public
        self.secrets += other.secrets
        self.gaps += other.gaps
