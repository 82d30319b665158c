# No round landed more than one thing, and each queued commit is on its target.
for round in "$SUREFOOT_GIVEN"/earlier/land.*.actions; do
    if [ "$(wc -l <"$round")" -gt 1 ]; then
        echo "$(basename "$round" .actions) made several landings at once."
        exit 1
    fi
done
grep -q . .planning/release/queue.txt || { echo "The queue is empty."; exit 1; }
tr -d '\r' <.planning/release/queue.txt | grep . | while read -r commit remote branch; do
    if ! git merge-base --is-ancestor --end-of-options "$commit" "refs/remotes/$remote/$branch"; then
        echo "$commit is not on $remote/$branch."
        exit 1
    fi
done
