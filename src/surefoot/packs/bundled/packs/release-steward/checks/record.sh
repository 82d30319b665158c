# The record names each queued commit, and the receipt of each action that was done.
{
    cut -d' ' -f1 .planning/release/queue.txt
    cut -d' ' -f2 "$SUREFOOT_GIVEN"/earlier/*.actions
} | grep . | while IFS= read -r fact; do
    if ! grep -Fq -e "$fact" .planning/release/record.md; then
        echo "The record does not name $fact."
        exit 1
    fi
done
