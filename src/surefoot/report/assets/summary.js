// All that is not the timeline: the heading, what needs a person, and the chain's verdict.

const NEEDS_AT_FIRST = 5;
const NEEDS_AT_ONCE = 100;

function showHeading() {
  const { rows, workspace } = report;
  document.title = `${workspace} · Surefoot report`;
  byId("workspace").textContent = workspace;
  const times = rows.map((row) => row.at).filter(Boolean).sort();
  const parts = [counted(rows.length, "operation")];
  if (times.length) {
    const [first, last] = [moment(times[0]), moment(times.at(-1))];
    parts.push(`${first} to ${last.replace(first.slice(0, 11), "")} UTC`);
  }
  if (report.has_older) parts.push("older ones are left out by --since or -n");
  if (report.running.length) parts.push(`${number(report.running.length)} still running`);
  byId("scope").textContent = parts.join(" · ");
  byId("limits").append(...report.limits.map((limit) => make("li", limit)));
  byId("written").textContent =
    `Written ${moment(report.written)} UTC by Surefoot ${report.release}. It does not update.`;
}

function need(item) {
  const id = item.id && (rowOf.has(item.id) ? link(item.id) : make("span.id", item.id));
  const steps = item.steps.map(([command, purpose]) =>
    make("li", make("span.quiet", purpose), copyable(command)));
  const about = make("div",
    make("h3", badge("open", item.label), make("span", item.title)),
    make("p.text", prose(item.reason, item.id)), id);
  return set(make("article.card.need", about, make("ul.steps", steps)), { tabindex: -1 });
}

function showAttention() {
  const section = byId("attention");
  const items = report.attention;
  if (!items.length) {
    const nothing = "Nothing is parked, unknown, interrupted or awaiting approval.";
    section.append(make("p.card.calm", badge("good", "all clear"), nothing));
    return;
  }
  byId("attention-title").append(" ", make("span", number(items.length)));
  let shown = 0;
  const extend = (count) => {
    const cards = items.slice(shown, shown + count).map(need);
    shown += cards.length;
    more.before(...cards);
    more.textContent = `Show more (${number(items.length - shown)} left)`;
    more.hidden = shown === items.length;
    return cards[0];
  };
  const more = button("button", () => extend(NEEDS_AT_ONCE).focus());
  section.append(more);
  extend(NEEDS_AT_FIRST);
}

function showChain() {
  const { ok, torn, receipts, rewritten, problem, unproved = [] } = report.chain;
  const verdict = ok
    ? [badge("good", "verified"), `${counted(receipts, "receipt")}, unbroken`]
    : [badge("open", torn ? "torn" : "broken"), receipts > 0 && `after ${number(receipts)} good`];
  byId("chain").append(make("div",
    receipts === 0 && ok ? make("p", "No receipts yet.") : make("p.verdict", verdict),
    problem && make("p.text", prose(problem)),
    rewritten > 0 &&
      make("p", `Missing or torn, and written again from the journal: ${number(rewritten)}.`),
    ok && receipts > 0 && unproved.length > 0 && [
      make("p.quiet", "Not proved without a seal:"),
      make("ul.quiet", unproved.map((text) => make("li", text))),
      make("p.quiet", prose("See `surefoot receipts seal --help`.")),
    ]));
}

function offerThemes() {
  const system = matchMedia("(prefers-color-scheme: dark)");
  const root = document.documentElement;
  const isDark = () => (root.dataset.theme ? root.dataset.theme === "dark" : system.matches);
  const name = () => (byId("theme").textContent = isDark() ? "Light theme" : "Dark theme");
  byId("theme").addEventListener("click", () => {
    root.dataset.theme = isDark() ? "light" : "dark";
    name();
  });
  system.addEventListener("change", name);
  name();
}
