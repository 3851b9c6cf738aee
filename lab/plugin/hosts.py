"""What xdist needs besides, for a session over several hosts."""

from dataclasses import replace
from typing import Any

import pytest

WITH_VALUE = {f"--pudica-{name}" for name in ("out", "target", "attack", "require", "bits", "seed")}


def join_values(config: pytest.Config) -> None:
    """Write each option of the plugin as one word, as the workers will get it.

    For another host, xdist refuses every word that names a file, such as the report's folder.
    """
    words: list[str] = []
    for word in config.invocation_params.args:
        if words and words[-1] in WITH_VALUE:
            words[-1] += f"={word}"
        else:
            words.append(word)
    config.invocation_params = replace(config.invocation_params, args=tuple(words))


def outlive_lost_hosts(config: pytest.Config) -> None:
    """Let the other hosts go on when a lost worker cannot be started anew.

    xdist would end the session with an internal error. It has no hook for this.
    """
    session: Any = config.pluginmanager.get_plugin("dsession")
    if (start_anew := getattr(session, "_clone_node", None)) is None:
        return

    def try_to_start_anew(node: Any) -> object:
        try:
            return start_anew(node)
        except Exception as error:  # each kind of gateway has errors of its own
            cause = type(error).__name__
            session.report_line(f"worker {node.gateway.id} cannot be replaced ({cause})")
            if all(each.shutting_down for each in session._active_nodes):
                session.triggershutdown()
            return None

    session._clone_node = try_to_start_anew
