"""The load generator checks every reply and event. Servers with faults show that it does."""

import socketserver
import subprocess
import threading
from collections import Counter
from dataclasses import replace

import pytest

from pudica.lab.bench.answers import WrongResultError
from pudica.lab.bench.cost.generator import Generator
from pudica.lab.bench.cost.pubsub import UPDATE_AND_MATCH
from pudica.lab.bench.cost.server import redis_server
from pudica.lab.bench.cost.stage import BenchSide, staged
from pudica.lab.bench.plan import BenchPlan
from pudica.targets.host.machine import this_machine
from pudica.validators.errors import PudicaError

PUBLISH = "redis.call('PUBLISH', filters[i], event)"
# True for the 50th delivery alone.
ONCE = "redis.call('INCR', 'deliveries') == 50"
RECORD = "user:000000000007"


@pytest.fixture
def stage(folder):
    with staged(BenchPlan(this_machine(), folder, 1, 1, print)) as each:
        yield each


@pytest.fixture
def server(stage):
    with redis_server(stage, BenchSide.PLAIN, loopback=False) as each:
        yield each


@pytest.fixture
def drive(stage):
    return Generator(stage).drive


def cli(server, *words):
    return subprocess.check_output(["redis-cli", "-s", server.address, *words], text=True).strip()


def publishing(server, old="", new="", size=64):
    assert old in UPDATE_AND_MATCH
    return "publish", size, server.ask("SCRIPT", "LOAD", UPDATE_AND_MATCH.replace(old, new))


@pytest.mark.parametrize("size", [64, 512])
def test_events_update_entries_and_reach_their_subscribers(server, drive, size):
    sample = drive(server, publishing(server, size=size), 1000, 20_000)
    assert sample.operations == 1000 and 0 < sample.p50_us <= sample.p95_us
    assert sample.per_second <= 20_000
    entry = cli(server, "KEYS", "entry:*").split()[0]
    assert cli(server, "HSTRLEN", entry, "content") == str(size)
    deliveries = cli(server, "INFO", "commandstats").partition("cmdstat_publish:calls=")[2]
    assert 2000 < int(deliveries.partition(",")[0]) < 2800  # 2.4 filters match, on average


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (PUBLISH, f"if not ({ONCE}) then {PUBLISH} end", "was lost for subscriber"),
        (PUBLISH, f"{PUBLISH} if {ONCE} then {PUBLISH} end", "was doubled for subscriber"),
        ("score <= tonumber(high)", "score <= tonumber(high) + 100", "wrongly matched"),
        ("filters[i], event", "filters[i], event:sub(1, -2) .. '!'", "altered"),
        ("filters[i], event", "filters[i], event .. 'a'", "altered"),
        ("status_reply('OK')", "error_reply('ERR full')", "answered ERR full"),
        ("redis.status_reply('OK')", "0", "not confirmed"),
    ],
    ids=["lost", "doubled", "mismatched", "changed", "longer", "error", "unconfirmed"],
)
def test_a_faulty_filter_is_caught(server, drive, old, new, cause):
    with pytest.raises(WrongResultError, match=cause):
        drive(server, publishing(server, old, new), 300)


def test_a_stall_is_charged_to_every_request_that_was_due(server, drive):
    stall = """
    local function now() local time = redis.call('TIME') return time[1] + time[2] / 1e6 end
    if redis.call('INCR', 'events') == 1 then
        local ends = now() + 0.3
        while now() < ends do end
    end
    local event"""
    # All are due within 0.1 s, and most must wait in the generator for room on the connection.
    sample = drive(server, publishing(server, "local event", stall), 2000, 20_000)
    assert sample.p50_us >= 200_000


@pytest.mark.parametrize(
    ("damage", "load", "cause"),
    [
        (("HSET", RECORD, "field3", 100 * "x"), ("use", 10, 100, "uniform"), "read of record 7"),
        (("HDEL", RECORD, "field3"), ("use", 10, 100, "uniform"), "read of record 7"),
        (("COPY", RECORD[:-1] + "8", RECORD, "REPLACE"), ("use", 10, 100, "uniform"), "record 7"),
        (("DEL", RECORD), ("use", 10, 0, "uniform"), "no record 7"),
        (("DEL", RECORD), ("scan", 10), "9 of 10 keys"),
        (("SET", "other", "x"), ("scan", 10), "never stored"),
        (("PING",), ("insert", 9), "not stored as new"),
    ],
)
def test_damaged_records_are_caught(server, drive, damage, load, cause):
    drive(server, ("insert", 0), 10)
    assert drive(server, ("use", 10, 50, "zipf"), 500).operations == 500
    assert drive(server, ("scan", 10), 2).operations == 20
    cli(server, *damage)
    with pytest.raises(WrongResultError, match=cause):
        drive(server, load, 500)


class _Store(socketserver.StreamRequestHandler):
    """As much of Redis as workload A needs. It counts the requests, and can forget updates."""

    def word(self):
        return self.rfile.read(int(self.rfile.readline()[1:]) + 2)[:-2]

    def answer(self, command, key=b"", *pairs):
        record = self.server.records.setdefault(key, {})
        self.server.requests.append((command, key))
        if command == b"HGETALL":
            words = [word for pair in record.items() for word in pair]
            return b"*20\r\n" + b"".join(b"$%d\r\n%s\r\n" % (len(w), w) for w in words)
        before = len(record)
        if not (record and self.server.forgets):
            record.update(zip(pairs[::2], pairs[1::2], strict=True))
        return b":%d\r\n" % (len(record) - before)

    def handle(self):
        try:
            for line in self.rfile:
                self.wfile.write(self.answer(*(self.word() for _ in range(int(line[1:])))))
        except (OSError, ValueError):
            pass  # the generator has left


@pytest.fixture
def store(stage):
    with socketserver.ThreadingUnixStreamServer(stage.new_address(False), _Store) as each:
        each.records, each.requests, each.forgets = {}, [], False
        threading.Thread(target=each.serve_forever, args=[0.01]).start()
        yield each
        each.shutdown()


def test_workload_a_is_half_reads_of_zipf_keys_and_sees_a_lost_update(server, store, drive):
    standing_in, load = replace(server, address=store.server_address), ("use", 100, 50, "zipf")
    drive(standing_in, ("insert", 0), 100)
    store.requests.clear()
    drive(standing_in, load, 5000)
    commands, keys = (Counter(each) for each in zip(*store.requests, strict=True))
    assert 2250 < commands[b"HGETALL"] < 2750 and commands[b"HGETALL"] + commands[b"HSET"] == 5000
    # With the exponent 0.99, the first of 100 keys has 18.9% of the requests, and the second 9.5%.
    (_, first), (_, second) = keys.most_common(2)
    assert 770 < first < 1120 and 350 < second < 600
    store.forgets = True
    with pytest.raises(WrongResultError, match="other than what was written"):
        drive(standing_in, load, 500)


def test_a_server_that_is_gone_is_no_wrong_answer(server, drive):
    cli(server, "SHUTDOWN", "NOSAVE")
    with pytest.raises(PudicaError, match="redis-server was lost") as error:
        drive(server, ("insert", 0), 10)
    assert not isinstance(error.value, WrongResultError)


def test_only_loopback_opens_a_port_and_then_with_a_password(stage, server, drive):
    assert "tcp_port:0" in cli(server, "INFO", "server")
    with redis_server(stage, BenchSide.PLAIN, loopback=True) as guarded:
        assert drive(guarded, ("insert", 0), 10).operations == 10
        with pytest.raises(WrongResultError, match="NOAUTH"):
            drive(replace(guarded, password=""), ("insert", 10), 10)
