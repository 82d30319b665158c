// The list, its filters and its keys. Only a page of rows is in the document at first.

const ROWS_AT_ONCE = 100;
const filter = { words: [], groups: new Set(), period: null };
let matching = [];
let listed = 0;

function textOf(value) {
  if (typeof value === "string") return value;
  return typeof value === "object" ? Object.values(value).map(textOf).join("\n") : "";
}

const searchable = new Map();

function isMatch(row) {
  const { words, groups, period } = filter;
  if (groups.size && !groups.has(row.group)) return false;
  if (period && !(period.from <= row.time && row.time < period.to)) return false;
  if (words.length && !searchable.has(row)) {
    searchable.set(row, textOf({ ...row, group: "" }).toLowerCase());
  }
  return words.every((word) => searchable.get(row).includes(word));
}

function rowElement(row) {
  const later = row.later && make("span.tag", row.later.tag);
  const element = make("details.row", make("summary",
    make("time.quiet", row.at?.slice(11, 19)),
    badge(row.group, row.label),
    make("span.name", row.name),
    make("span.title", prose(row.title ?? "").map((part) => (part.href ? part.text : part))),
    make("span.end", later, counts(row.files ?? []))));
  element.id = row.id;
  element.fill = () => {
    if (element.children.length === 1) element.append(details(row));
  };
  // Before it opens, so that it is never painted empty.
  element.firstChild.addEventListener("click", element.fill);
  element.addEventListener("toggle", () => {
    element.fill();
    markMatches(filter.words);
  });
  return element;
}

const dayOf = (row) => row?.at?.slice(0, 10) ?? "No date";

// Returns the first new row.
function listMore() {
  const [from, elements] = [listed, []];
  for (const end = Math.min(matching.length, from + ROWS_AT_ONCE); listed < end; listed++) {
    const row = matching[listed];
    if (!listed || dayOf(row) !== dayOf(matching[listed - 1])) {
      elements.push(make("h3.day", dayOf(row)));
    }
    elements.push(rowElement(row));
  }
  byId("rows").append(...elements);
  byId("more").hidden = listed === matching.length;
  byId("more").textContent = `Show more (${number(matching.length - listed)} left)`;
  return elements.find((element) => element.fill);
}

// With `only`, that one row is listed whatever the filters are.
function list(only) {
  const { words, groups, period } = filter;
  const isFiltered = Boolean(only || words.length || groups.size || period);
  const all = report.rows;
  [matching, listed] = [only ? [only] : all.filter(isMatch), 0];
  byId("rows").replaceChildren();
  listMore();
  if (!matching.length) {
    byId("rows").append(make("p.empty.quiet", all.length ? "Nothing matches." : "No operations."));
  }
  byId("count").textContent = isFiltered
    ? `${number(matching.length)} of ${number(all.length)}${period ? `, from ${period.name}` : ""}`
    : number(all.length);
  byId("clear").hidden = !isFiltered;
  for (const each of byId("groups").children) each.ariaPressed = groups.has(each.value);
  for (const each of document.querySelectorAll(".bars button")) {
    each.ariaPressed = each.period === period;
  }
}

function choosePeriod(period) {
  filter.period = filter.period === period ? null : period;
  list();
}

function clearFilters(only) {
  Object.assign(filter, { words: [], groups: new Set(), period: null });
  byId("search").value = "";
  list(only);
}

function goTo(hash) {
  const row = rowOf.get(hash.slice(1));
  if (!row) return;
  // One that is far down is listed alone, rather than with the thousands above it.
  if (!byId(row.id)) clearFilters(report.rows.indexOf(row) >= ROWS_AT_ONCE ? row : undefined);
  const element = byId(row.id);
  element.fill();
  element.open = true;
  element.scrollIntoView();
  element.firstChild.focus();
}

function step(by) {
  const rows = [...document.querySelectorAll(".row")];
  const at = rows.indexOf(document.activeElement.closest(".row"));
  const next = at < 0 ? rows[0] : (rows[at + by] ?? (by > 0 ? listMore() : null));
  next?.firstChild.focus();
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  const search = byId("search");
  const clear = () => {
    if (byId("clear").hidden) return;
    clearFilters();
    search.focus();
  };
  const keys = event.target === search
    ? { Enter: () => step(1), ArrowDown: () => step(1) }
    : { "/": () => search.select(), j: () => step(1), k: () => step(-1) };
  const action = event.key === "Escape" ? clear : keys[event.key];
  if (!action) return;
  event.preventDefault();
  if (event.key === "/") search.focus();
  action();
}

function showTimeline() {
  for (const [group, { name }] of Object.entries(GROUPS)) {
    const total = report.rows.filter((row) => row.group === group).length;
    const toggle = () => {
      if (!filter.groups.delete(group)) filter.groups.add(group);
      list();
    };
    const chip = button("button", toggle, badge(group, ""), name, make("span.quiet", number(total)));
    byId("groups").append(set(chip, { value: group }));
  }
  if (report.without_detail) {
    const text = `To keep this page small, ${counted(report.without_detail, "older operation")} ` +
      "came without files, diffs and output. See each with `surefoot show ID`.";
    byId("rows").before(make("p.note", prose(text)));
  }
  byId("search").addEventListener("input", ({ target }) => {
    const phrases = target.value.toLowerCase().match(/"[^"]+"|\S+/g) ?? [];
    filter.words = phrases.map((phrase) => phrase.replace(/^"(.+)"$/, "$1"));
    list();
  });
  byId("clear").addEventListener("click", () => {
    clearFilters();
    byId("search").focus();
  });
  byId("more").addEventListener("click", () => listMore().firstChild.focus());
  addEventListener("keydown", onKey);
  addEventListener("hashchange", () => goTo(location.hash));
  // A link to the row that the address already names changes no hash.
  addEventListener("click", ({ target }) => target.hash === location.hash && goTo(target.hash));
  list();
  goTo(location.hash);
}
