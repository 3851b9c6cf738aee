#!/usr/bin/env bash
# record.sh VENV SOURCE: fills this folder by running the release in VENV, unpacked at SOURCE.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
source=$(realpath "$2")
PATH=$(realpath "$1")/bin:/usr/bin:/bin
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export XDG_CACHE_HOME=$work/cache # findings name the paths of binaries

cd "$source/examples"
cp --parents {nginx,peapods,signer,ssh-agent}/*.toml signer/signer.c "$here/scenarios"
mkdir -p "$here/extension" "$here/reports"
cp extension/{pudica_example.py,pyproject.toml} "$here/extension"

cp -r "$here/scenarios" "$work"
cd "$work"

# The reference names a socket in the working folder of whichever program reads it.
echo "a throwaway passphrase, for tests" > passphrase.txt
pudica keys generate wrapped-keys.json --id released --passphrase-file passphrase.txt
pudica keys export wrapped-keys.json --out public-key.txt
pudica keys reference wrapped-keys.json --service /proc/self/cwd/socket --out key-reference.txt
pudica keys list wrapped-keys.json --json > key-list.json
cp passphrase.txt wrapped-keys.json public-key.txt key-reference.txt key-list.json "$here"

python - > "$here/scenarios.json" <<'END'
import json
from dataclasses import asdict
from pathlib import Path

from pudica.lab.check.scenario import load_scenario

paths = sorted(Path("scenarios").glob("*/*.toml"))
print(json.dumps({str(path): asdict(load_scenario(path)) for path in paths}, indent=2, default=str))
END

keep() {
    cp "$1/report.json" "$here/reports/$1.json"
    cp "$1/report.sarif" "$here/reports/$1.sarif"
}

# record NAME EXIT_CODE COMMAND...
record() {
    local name=$1 expected=$2 code=0
    shift 2
    "$@" < /dev/null > /dev/null || code=$?
    [ "$code" = "$expected" ] || { echo "$name: exit code $code, not $expected" >&2; exit 1; }
    keep "$name"
}

record check-pass 0 pudica check --scenario scenarios/signer/after.toml --out check-pass
record check-fail 1 pudica check --scenario scenarios/leaky/failing.toml --out check-fail
record check-policy 0 pudica check --scenario scenarios/leaky/policy.toml --out check-policy

head -c 32 /dev/urandom > secret
{ head -c 4096 /dev/zero; cat secret; head -c 4096 /dev/zero; } > dump
record scan 1 pudica scan --key secret dump --out scan

cat > test_signer.py <<'END'
def test_mended(assert_no_key):
    assert_no_key(scenario="scenarios/signer/after.toml")


def test_leaky(assert_no_key):
    assert_no_key(scenario="scenarios/leaky/failing.toml")
END
# This report names the host, so it gets a namespace with a made-up name.
record pytest 1 unshare --map-root-user --uts \
    sh -c 'hostname example && exec pytest test_signer.py --pudica-out pytest'

record run 0 pudica run --bits 1024 --target peapods --attack live-read --attack core-dump --out run
record run-sweep 0 pudica run --bits 1024 --target peapods --attack sweep --out run-sweep
record bench 0 pudica bench --part splits --rounds 1 --out bench
record profile 0 pudica profile --bits 1024 --seconds 0.1 --out profile
record defects 0 pudica defects run no-wipe --attack sweep --out defects
pudica defects checkout no-wipe tree
record defects-try 1 pudica defects try tree --out defects-try

pudica run --bits 1024 --target peapods --attack live-read --attack sweep --out cut-off &
until grep -qs '"evidence"' cut-off/report.json; do kill -0 $!; sleep 0.1; done
kill $!
record cut-off 143 wait $!

python "$here/../../support/surface.py" > "$here/surface.json"
