"""The forms in which programs hold a secret. An encoding is one function from secret to forms."""

from functools import cache
from typing import Any

from pudica.validators.common.extensions import ENCODING_GROUP, load_extensions
from pudica.validators.derived.value import DerivedSecret
from pudica.validators.encodings import aes, chacha, hmac_pads, integers, text
from pudica.validators.encodings.form import Encoding, Form
from pudica.validators.errors import InputError, PudicaError
from pudica.validators.keys.secret import Secret

# Where two forms match equally well, the earlier one names the finding.
ENCODINGS: list[Encoding] = [
    integers.byte_orders,
    integers.der_integer,
    integers.word_orders,
    integers.limb_radices,
    integers.montgomery_constants,
    integers.prime_pairs,
    aes.schedules,
    aes.bitsliced_schedules,
    aes.vector_permute_schedule,
    text.base64_text,
    text.hex_text,
    text.register_text,
    text.printed_bytes,
    text.decimal_text,
    text.wide_characters,
]
# After those of extensions: policies may know such a form by the name that an extension gave it.
KEYED_ENCODINGS: list[Encoding] = [hmac_pads.hmac_forms, chacha.spread_states]
LEAN_ENCODINGS: list[Encoding] = [
    integers.byte_orders,
    text.base64_text,
    text.hex_text,
    text.wide_characters,
]
DERIVED_ENCODINGS: list[Encoding] = [
    integers.byte_orders,
    integers.word_orders,
    integers.limb_radices,
    text.base64_text,
    text.hex_text,
    text.decimal_text,
]


@cache
def _outside_encodings() -> list[Encoding]:
    return load_extensions(ENCODING_GROUP, callable, "a function")


def _outside_forms(secret: Secret) -> list[Form]:
    forms: list[Form] = []
    for encoding in _outside_encodings():
        try:
            forms += encoding(secret)
        except Exception as error:
            kind = InputError if isinstance(error, InputError) else PudicaError
            raise kind(
                f"an encoding of {encoding.__module__} raised {type(error).__name__} "
                "(its text is withheld, as it might show the key)"
            ) from None
    # The search reads both in C, to the length of the data.
    if any(not form.data or len(form.weights) != len(form.data) for form in forms):
        raise InputError("a form from an extension needs data, and a weight for each byte")
    return forms


def _derived_forms(secret: DerivedSecret) -> list[Form]:
    """Return the forms of one of many numbers, of which only a large part tells anything."""
    forms = (form for encoding in DERIVED_ENCODINGS for form in encoding(secret))
    is_long = len(secret.value) >= 64
    distinct = {form.data: form for form in reversed([*forms])}
    changes: dict[str, Any] = {"plain": False, "sampled": is_long}
    return [Form(**vars(form) | changes) for form in reversed(distinct.values())]


def forms_of(secret: Secret) -> list[Form]:
    """Return the secret's distinct forms, from the built-in encodings and from extensions."""
    if isinstance(secret, DerivedSecret):
        return _derived_forms(secret)
    distinct: dict[bytes, Form] = {}
    own, late = (LEAN_ENCODINGS, []) if secret.lean else (ENCODINGS, KEYED_ENCODINGS)
    for encoding in [*own, _outside_forms, *late]:
        for form in encoding(secret):
            distinct.setdefault(form.data, form)
    return list(distinct.values())
