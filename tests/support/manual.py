"""Running the commands of a page of the manual."""

import re


def blocks_of(text, language="sh"):
    return re.findall(rf"```{language}\n(.*?)```", text, re.S)


def expecting(block):
    """The block, made to fail unless each line that names its exit code has it."""
    return re.sub(
        r"^(.*?) +# exits with (\d)$", r"s=0; \1 || s=$?; test $s = \2", block, flags=re.M
    )
