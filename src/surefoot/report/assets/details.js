// What an opened row shows. It is built only then.

const LINE_KINDS = { "+": "added", "-": "removed", "@": "hunk", "\\": "hunk", " ": "same" };

function diffLines(diff) {
  let before = 0;
  let after = 0;
  return diff.split("\n").map((line) => {
    const kind = LINE_KINDS[line[0]] ?? "same";
    const hunk = /^@@ -(\d+)\S* \+(\d+)/.exec(line);
    if (hunk) [before, after] = [Number(hunk[1]), Number(hunk[2])];
    const numbers = kind === "hunk" ? {} : {
      "data-before": kind === "added" ? "" : before++,
      "data-after": kind === "removed" ? "" : after++,
    };
    return set(make(`div.${kind}`, make("span", line)), numbers);
  });
}

function counts(files) {
  const sum = (name) => files.reduce((total, file) => total + (file[name] ?? 0), 0);
  const [added, removed] = [sum("added"), sum("removed")];
  return make("span.counts",
    added > 0 && make("span.plus", `+${number(added)}`),
    removed > 0 && make("span.minus", `−${number(removed)}`));
}

const wholeIn = (row) => [" See all of it with ", make("code", `surefoot show ${row.id}`), "."];

function filePanel(file, row) {
  return make("div.panel",
    make("div.bar", make("span.quiet", file.change), make("code", file.path), counts([file])),
    file.diff && make("div.diff", diffLines(file.diff)),
    file.note && make("p.quiet", prose(file.note), file.cut && wholeIn(row)));
}

function commandPanel({ kind, cmd, status, code, ms, output }) {
  const ending = [code && `exit ${code}`, ms < 1000 ? `${ms} ms` : `${(ms / 1000).toFixed(1)} s`];
  return make("div.panel",
    make("div.bar",
      badge(status === "ok" ? "good" : "failed", `${kind} ${status}`),
      make("code", cmd),
      make("span.quiet", ending.filter(Boolean).join(" · "))),
    output && make("pre", output));
}

function details(row) {
  const { commands = [], files = [], notes = [], facts = {} } = row;
  const pairs = Object.entries(facts).map(([name, value]) =>
    make("div", make("dt", name.replace("_", " ")), make("dd", prose(value))));
  const cut = row.cut ?? (row.more_files > 0 && `${number(row.more_files)} more files are left out.`);
  return make("div.details",
    row.prompt && make("blockquote.text", make("span.quiet", "Prompt "), row.prompt),
    make("p.text", prose(row.reason ?? "", row.id)),
    row.reason?.includes("[left out]") &&
      make("p.quiet", "Text quoted from a file stays out of a report.", wholeIn(row)),
    row.later && make("p.note", prose(row.later.text)),
    notes.map((note) => make("p.note.text", note)),
    commands.map(commandPanel),
    files.length > 0 && row.group !== "good" && make("p.quiet", "The change that was attempted:"),
    files.map((file) => filePanel(file, row)),
    cut && make("p.note", cut, wholeIn(row)),
    make("dl", make("div", make("dt", "id"), make("dd", link(row.id))), pairs));
}

// A row can match by what is deep inside it, so the matches in an open one are marked.
function markMatches(words) {
  if (!CSS.highlights) return;
  const marks = new Highlight();
  for (const open of words.length ? document.querySelectorAll("#rows [open]") : []) {
    const walker = document.createTreeWalker(open, NodeFilter.SHOW_TEXT);
    for (let node; (node = walker.nextNode()) && marks.size < 2000; ) {
      const text = node.data.toLowerCase();
      if (text.length !== node.length) continue; // a few letters grow in lower case
      for (const word of words) {
        for (let at = text.indexOf(word); at >= 0; at = text.indexOf(word, at + word.length)) {
          const ends = { startOffset: at, endOffset: at + word.length };
          marks.add(new StaticRange({ startContainer: node, endContainer: node, ...ends }));
        }
      }
    }
  }
  CSS.highlights.set("match", marks);
}
