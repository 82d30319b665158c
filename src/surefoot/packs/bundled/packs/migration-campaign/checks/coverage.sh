# Every file in the inventory is migrated, or skipped with a reason.
notes=.planning/migration
tab=$(printf '\t')
grep -q . "$notes/inventory.txt" || { echo "The inventory is empty."; exit 1; }
accounted=$(mktemp)
tr -d '\r' <"$notes/progress.txt" | grep -E "^(done$tab|skipped$tab.*$tab.)" | cut -f2 >"$accounted"
if tr -d '\r' <"$notes/inventory.txt" | grep . | grep -Fvx -f "$accounted"; then
    echo "Those files are neither done, nor skipped with a reason."
    exit 1
fi
