"""The part `pubsub`: the study's publish/subscribe system (section III, figures 9 and 10)."""

from contextlib import ExitStack

from pudica.lab.bench.cost import study
from pudica.lab.bench.cost.generator import Generator
from pudica.lab.bench.cost.server import find_redis, redis_servers
from pudica.lab.bench.cost.stage import BenchSide, staged
from pudica.lab.bench.cost.trials import kept_note, settle
from pudica.lab.bench.figures import Figures
from pudica.lab.bench.plan import BenchPlan
from pudica.validators.common.table import Row, Table

EVENT_BYTES = 64, 128, 256, 512
RATES = 2_000, 5_000, 10_000, 20_000
ROUND_SECONDS, WARM_UP_EVENTS = 3.5, 1_000
# Updates the entry KEYS[1], and runs each filter of the hash KEYS[2] on its new content. A filter
# is a subscriber's channel with a range of scores. native/workloads/events.c is the other side.
UPDATE_AND_MATCH = """
redis.call('HSET', KEYS[1], 'content', ARGV[1])
local event = redis.call('HGET', KEYS[1], 'content')
local score = tonumber(string.sub(event, 1, 3))
local filters = redis.call('HGETALL', KEYS[2])
for i = 1, #filters, 2 do
    local low, high = string.match(filters[i + 1], '(%d+) (%d+)')
    if tonumber(low) <= score and score <= tonumber(high) then
        redis.call('PUBLISH', filters[i], event)
    end
end
return redis.status_reply('OK')
"""


def pubsub_costs(plan: BenchPlan) -> Figures:
    """Measure the time from publishing to the last subscriber, at each size and rate."""
    find_redis()
    figures, trials = Figures(), []
    with staged(plan) as stage, ExitStack() as stack:
        generator = Generator(stage)  # first, or a launcher's power would count as idle
        servers = stack.enter_context(redis_servers(stage))
        for side, server in servers.items():
            figures.arithmetic.add((f"redis-server, {side}", server.version))
            script = server.ask("SCRIPT", "LOAD", UPDATE_AND_MATCH)
            generator.drive(server, ("publish", EVENT_BYTES[0], script), WARM_UP_EVENTS)
        for size in EVENT_BYTES:
            key: Row = {"workload": "publish", "bytes": size}
            load = "publish", size, script
            latencies = {
                rate: generator.probe(servers[BenchSide.PLAIN], load, rate) for rate in RATES
            }
            trials += generator.rate_trials(servers, key, load, latencies)
        settle(trials, plan.rounds, ROUND_SECONDS)
    figures.operations = sum(each.operations for each in trials)
    rows = [each.row(plan, figures) for each in trials]
    note = (
        "Each update runs four subscribers' filters in the server, in Lua where the study has a "
        "module. Latency is from when an event was due until its last subscriber has it. None was "
        "lost, doubled or wrongly matched. Rows are compared by median latency, or by the rate "
        f"served where the plain server queues. {kept_note(plan, trials)} "
        f"{generator.waiting_meter.note}"
    )
    figures.tables += [
        Table("pubsub", "Publish/subscribe", rows, note),
        study.beside("pubsub", rows),
    ]
    return figures
