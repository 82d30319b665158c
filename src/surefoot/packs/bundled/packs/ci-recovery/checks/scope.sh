# Besides its own notes, the run changed only files that the diagnosis named beforehand.
notes=.planning/ci-recovery
earlier=$SUREFOOT_GIVEN/earlier
if cat "$earlier"/repair.*.files "$earlier"/rerun.*.files "$earlier"/hand-off.*.files |
    grep -Fqx "$notes/diagnosis.md"; then
    echo "The diagnosis was changed afterwards."
    exit 1
fi
if grep -v "^$notes/" "$earlier"/diagnose.*.files; then
    echo "The diagnosis itself changed those files."
    exit 1
fi
cat "$earlier"/*.files | grep -v "^$notes/" | while IFS= read -r path; do
    if ! tr -d '\r' <"$notes/diagnosis.md" | grep -Fqx "File: $path"; then
        echo "$path was changed, but the diagnosis does not name it."
        exit 1
    fi
done
