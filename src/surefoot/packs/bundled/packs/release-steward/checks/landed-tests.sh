# The tests pass on the last commit that landed. 127 means that there are none to run.
[ -f "$SUREFOOT_GIVEN/verify/tests" ] || exit 127
commit=$(grep . .planning/release/queue.txt | tail -n 1 | cut -d' ' -f1)
tree=$(mktemp -d)
git archive --output="$tree.tar" --end-of-options "$commit" && tar -xf "$tree.tar" -C "$tree" || exit 1
cd "$tree" && sh "$SUREFOOT_GIVEN/verify/tests" || exit 1
