// The data, and the few ways in which it becomes elements. Strings only ever become text nodes.

const byId = (id) => document.getElementById(id);
const report = JSON.parse(byId("data").textContent);
const rowOf = new Map(report.rows.map((row) => [row.id, row]));

// Each group has a sign and a pattern as well as a colour.
const GROUPS = {
  good: { sign: "✓", name: "Kept or done" },
  refused: { sign: "–", name: "Refused" },
  failed: { sign: "✕", name: "Failed" },
  open: { sign: "!", name: "Parked or unknown" },
};

function make(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  element.append(...children.flat().filter(Boolean));
  return element;
}

function set(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

function button(selector, onClick, ...children) {
  const element = set(make(selector, ...children), { type: "button" });
  element.addEventListener("click", onClick);
  return element;
}

const number = new Intl.NumberFormat("en").format;
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const moment = (iso) => iso.slice(0, 19).replace("T", " ");

function badge(group, label) {
  const sign = set(make("span.sign", GROUPS[group].sign), { "aria-hidden": true });
  return make(`span.badge.${group}`, sign, label);
}

const link = (id) => set(make("a.id", id), { href: `#${encodeURIComponent(id)}` });

// Surefoot's messages put commands in backticks, and name other operations by id.
function prose(text, ownId) {
  return text.split(/(`[^`\n]+`|rcpt_[0-9a-f]{16})/).map((part, index) => {
    if (index % 2 && part[0] === "`") return make("code", part.slice(1, -1));
    return index % 2 && part !== ownId && rowOf.has(part) ? link(part) : part;
  });
}

function copyable(command) {
  // A line may break between words, but not at an option's hyphen.
  const words = command.split(/( )/).map((word) => (word[0] === "-" ? make("span", word) : word));
  const code = make("code", words);
  const copy = button("button.copy", async () => {
    try {
      await navigator.clipboard.writeText(command);
      copy.textContent = "Copied";
    } catch {
      getSelection().selectAllChildren(code);
      copy.textContent = "Selected";
    }
    byId("announcement").textContent = `${copy.textContent}: ${command}`;
    setTimeout(() => (copy.textContent = "Copy"), 1500);
  }, "Copy");
  return make("span.copyable", code, set(copy, { "aria-label": `Copy ${command}` }));
}
