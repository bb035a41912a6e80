// What the pages share. Text only ever becomes text nodes, and never markup.
"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const main = document.querySelector("main");

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

function button(className, label, onClick) {
  const made = element("button", className, label);
  made.addEventListener("click", onClick);
  return made;
}

function section(title, about, ...children) {
  const made = element("section", "", element("h2", "", title));
  if (about) made.append(element("p", "soft", about));
  made.append(...children);
  main.append(made);
  return made;
}

// JSON has the numbers that are not finite as strings.
function number(value) {
  if (typeof value !== "string") return value;
  return value === "inf" ? Infinity : value === "-inf" ? -Infinity : NaN;
}

function figure(value, digits = 3) {
  if (value === null || value === undefined) return "";
  if (Number.isNaN(value)) return "NaN";
  if (!Number.isFinite(value)) return value > 0 ? "∞" : "-∞";
  const size = Math.abs(value);
  if (size === 0 || (size >= 1e-3 && size < 1e6)) return String(Number(value.toPrecision(digits)));
  return value.toExponential(digits - 1).replace(/\.?0+e/, "e");
}

const commas = new Intl.NumberFormat("en-US").format;
const counted = (count, noun) => `${commas(count)} ${noun}${count === 1 ? "" : "s"}`;
const sum = (items, part) => items.reduce((total, item) => total + part(item), 0);

// The least and the greatest of the finite values.
function extent(values) {
  let [low, high] = [Infinity, -Infinity];
  for (const value of values) {
    if (!Number.isFinite(value)) continue;
    low = Math.min(low, value);
    high = Math.max(high, value);
  }
  return [low, high];
}

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}

// A figure, and a bar that is as long as it is of `whole`.
function withBar(text, part, whole) {
  const bar = element("span", "bar");
  if (part > 0 && Number.isFinite(part)) {
    bar.append(element("i"));
    bar.firstChild.style.width = `${(100 * part) / whole}%`;
  }
  return element("span", "", text, bar);
}

// Names stand in single quotes.
function sentence(tag, className, text) {
  const parts = text.replace(/^[a-z]/, (first) => first.toUpperCase()).split(/'([^']*)'/);
  const nodes = parts.map((part, i) => (i % 2 ? element("code", "", part) : part));
  return element(tag, className, ...nodes);
}

// Each tile is a label, a figure and perhaps a class.
function showHeader(command, tiles) {
  const paths = data.paths.join("  →  ");
  document.title = `ckpt ${command}: ${paths}`;
  const tile = ([label, value, className = ""]) =>
    element("div", `tile ${className}`, element("b", "", value), element("span", "soft", label));
  main.append(element("header", "",
    element("p", "name soft", element("b", "", `ckpt ${command} `), paths),
    sentence("h1", "", data.sentences[0]),
    ...data.sentences.slice(1).map((text) => sentence("p", "soft", text)),
    element("div", "tiles", ...tiles.map(tile))));
}

function showWarnings() {
  const MOST = 100;
  const all = [...new Set(data.warnings)];
  if (all.length === 0) return;
  const items = all.slice(0, MOST).map((text) => element("li", "", text));
  if (all.length > MOST) items.push(element("li", "soft", `and ${commas(all.length - MOST)} more`));
  section("Warnings and notes", "", element("ul", "", ...items));
}

const tips = new WeakMap();
const tip = element("div");
tip.id = "tip";
tip.hidden = true;
document.body.append(tip);

// `text` is a function, so that only what is pointed at is ever described.
function withTip(target, text) {
  tips.set(target, text);
  return target;
}

function showTip(target, x, y) {
  while (target && !tips.has(target)) target = target.parentNode;
  tip.hidden = !target;
  if (!target) return;
  tip.textContent = tips.get(target)();
  tip.style.left = "0";
  tip.style.left = `${Math.max(0, Math.min(x + 14, innerWidth - tip.offsetWidth - 20))}px`;
  const fitsBelow = y + 24 + tip.offsetHeight < innerHeight;
  tip.style.top = `${fitsBelow ? y + 18 : y - 10 - tip.offsetHeight}px`;
}

addEventListener("pointermove", (event) => showTip(event.target, event.clientX, event.clientY));
addEventListener("scroll", () => { tip.hidden = true; });
addEventListener("focusin", ({ target }) => {
  const place = target.getBoundingClientRect();
  showTip(target, place.left, place.top);
});

const naturally = new Intl.Collator("en", { numeric: true }).compare;

// Cells without a value come last either way, and NaN is larger than any number.
function compareCells(a, b, direction) {
  const [lacksA, lacksB] = [a, b].map((each) => each === null || each === undefined || each === "");
  if (lacksA || lacksB) return lacksA - lacksB;
  if (typeof a === "string") return direction * naturally(a, b);
  if (Number.isNaN(a) || Number.isNaN(b)) return direction * (Number.isNaN(a) - Number.isNaN(b));
  return direction * ((a > b) - (a < b));
}

// Rows to sort and filter. Only the first are drawn, so their number hardly matters.
// A column has a `title`, the `key` of its cells, and perhaps a `kind` and a function `show(row)`.
class Table {
  static STEP = 100;

  constructor(id, noun, rows, columns, { choices, sortBy } = {}) {
    const has = (column) => rows.some((row) => (row[column.key] ?? "") !== "");
    Object.assign(this, { noun, rows, sorted: rows, columns: columns.filter(has), only: null });
    this.search = element("input");
    Object.assign(this.search, { type: "search", placeholder: "Filter", ariaLabel: "Filter" });
    this.search.addEventListener("input", () => this.filter());
    this.choice = this.makeChoice(choices);
    this.release = button("", "", () => this.showOnly(null));
    this.release.hidden = true;
    this.count = element("span", "count soft");
    this.headings = this.columns.map((column) =>
      element("th", column.kind === "number" && "number",
        button("", column.title, () => this.sort(column))));
    this.body = element("tbody");
    this.more = button("more", "Show more", () => this.drawMore());
    const head = element("thead", "", element("tr", "", ...this.headings));
    this.root = element("div", "",
      element("div", "controls", this.search, this.choice, this.release, this.count),
      element("div", "scroller", element("table", "rows", head, this.body)), this.more);
    this.root.id = id;
    const first = this.columns.find((column) => column.key === sortBy);
    if (first) this.sort(first);
    else this.filter();
  }

  // Among the values that the rows have under `key`.
  makeChoice(key) {
    this.choiceKey = key;
    const groups = key ? [...groupBy(this.rows, (row) => row[key])] : [];
    const select = element("select", "", new Option(`Any ${key}`, ""),
      ...groups.map(([value, rows]) => new Option(`${value} (${commas(rows.length)})`, value)));
    Object.assign(select, { hidden: groups.length < 2, ariaLabel: key });
    select.addEventListener("change", () => this.filter());
    return select;
  }

  // Numbers start from the largest, and text from A. A second click turns the order around.
  sort(column) {
    const heading = this.headings[this.columns.indexOf(column)];
    const before = heading.getAttribute("aria-sort");
    const descending = before ? before === "ascending" : column.kind === "number";
    for (const each of this.headings) each.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", descending ? "descending" : "ascending");
    this.sorted = [...this.rows].sort((a, b) =>
      compareCells(a[column.key], b[column.key], descending ? -1 : 1));
    this.filter();
  }

  // For the rows behind a part of a picture.
  showOnly(rows, label) {
    this.only = rows && new Set(rows);
    this.release.hidden = !rows;
    this.release.textContent = `${label}  ✕`;
    if (rows) this.search.value = this.choice.value = "";
    this.filter();
  }

  filter() {
    const words = this.search.value.toLowerCase().split(/\s+/).filter(Boolean);
    const textOf = (row) => this.columns.filter((column) => typeof row[column.key] === "string")
      .map((column) => row[column.key]).join("\n").toLowerCase();
    const choice = this.choice.value;
    this.shown = this.sorted.filter((row) =>
      (!this.only || this.only.has(row)) && (!choice || row[this.choiceKey] === choice) &&
      words.every((word) => (row.searched ??= textOf(row)).includes(word)));
    const all = counted(this.rows.length, this.noun);
    this.count.textContent =
      this.shown.length < this.rows.length ? `${commas(this.shown.length)} of ${all}` : all;
    this.body.replaceChildren();
    this.drawMore();
  }

  drawMore() {
    const cell = (row, { key, kind, show }) => {
      const value = row[key] ?? "";
      if (value === "") return element("td");
      return element("td", kind, show ? show(row) : kind === "number" ? figure(value) : value);
    };
    const start = this.body.childElementCount;
    for (const row of this.shown.slice(start, start + Table.STEP * (start ? 5 : 1)))
      this.body.append(element("tr", "", ...this.columns.map((column) => cell(row, column))));
    this.more.hidden = this.body.childElementCount === this.shown.length;
  }
}

const nonFiniteColumn = {
  title: "NaN or ∞", key: "nonFinite", kind: "number",
  show: (row) => element("span", "alarm", commas(row.nonFinite)),
};

// `count` is how many there are, of which the page may have only the first.
function showValues(title, rows, count, columns) {
  if (count === 0) return;
  const about = count > rows.length
    ? `These are the first ${commas(rows.length)} of ${commas(count)}; --json lists them all.` : "";
  section(title, about, new Table("values", "value", rows, columns).root);
}
