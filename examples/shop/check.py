from cart import total

charged = total(["tea", "scone"])
if charged != 750:
    raise SystemExit(f"tea and a scone should cost 750 cents, not {charged}")
