# No round changed more files than a batch holds, or one that the inventory lacks.
notes=.planning/migration
most=${BATCH_SIZE:-10}
inventory=$(mktemp)
tr -d '\r' <"$notes/inventory.txt" >"$inventory"
for round in "$SUREFOOT_GIVEN"/earlier/*.files; do
    count=$(grep -vc "^$notes/" "$round")
    if ! [ "$count" -le "$most" ]; then
        echo "$(basename "$round" .files) changed $count files, and a batch holds $most."
        exit 1
    fi
    if grep -v "^$notes/" "$round" | grep -Fvx -f "$inventory"; then
        echo "$(basename "$round" .files) changed those files, which the inventory lacks."
        exit 1
    fi
done
