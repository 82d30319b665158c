# The hand-off's result is what the check really gives. 127 means that there is no check to run.
[ -f "$SUREFOOT_GIVEN/verify/check" ] || exit 127
claimed=$(tr -d '\r' <.planning/ci-recovery/handoff.md | sed -n 's/^Result: //p')
if sh "$SUREFOOT_GIVEN/verify/check" >/dev/null 2>&1; then actual=passing; else actual=failing; fi
if [ "$claimed" != "$actual" ]; then
    echo "The hand-off says \"Result: $claimed\", but the check is $actual."
    exit 1
fi
