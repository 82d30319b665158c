#!/bin/sh
# A signed pack in CI. Needs `surefoot` on PATH, and bubblewrap. Works in a temporary folder.
set -eux
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
unset SUREFOOT_STATE SUREFOOT_JOURNAL
export SUREFOOT_HOME="$work/home"

# The publisher, once for each release. `registry` is published; `trust` reaches CI another way.
surefoot pack new acme/survey --root source
surefoot pack keygen secrets/acme.key
surefoot pack keygen secrets/registry.key
surefoot pack registry pin secrets/registry.pub.pem --trust-roots trust/trust.json
surefoot pack registry pin secrets/acme.pub.pem --trust-roots trust/trust.json --pack acme/survey
surefoot pack sign acme/survey --root source --key secrets/acme.key --out survey.json
surefoot pack registry build survey.json --id acme --key secrets/registry.key \
    --registry registry/registry.json --trust-roots trust/trust.json

# The job, in its checkout. With a model, --model-host and --model-env take the place of --bind.
git init -q checkout
cd checkout
echo "A shop." >README.md
surefoot pack install acme/survey --root ../source --runtime claude-code \
    --registry ../registry/registry.json --trust-roots ../trust/trust.json
surefoot pack run acme/survey --root ../source --allow-write --budget 600 \
    --bind describe='cat README.md >survey-report.md' --json >../run.json
run=$(python3 -c 'import json; print(json.load(open("../run.json"))["id"])')
surefoot pack certify acme/survey --run "$run"
surefoot receipts seal --output ../seal.json
surefoot report --output ../report.html

# Once the publisher revokes it, the installed pack no longer runs.
surefoot pack registry revoke acme/survey --reason RETIRED --key ../secrets/registry.key \
    --registry ../registry/registry.json
code=0
surefoot pack run acme/survey --root ../source --allow-write --bind describe=true || code=$?
test "$code" = 3
