"""Records what other programs do to a workspace, by snapshots before and after.

Start with `watching`. A snapshot is `walking` and `saving`, by `rules`, into `items`. A watch's
changes reach the journal through `owning`, `aftermath` and `reporting`. Its two users are `running`
for a command and `calls` for an agent, whose history `turns` groups.
"""
