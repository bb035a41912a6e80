// The page of `ckpt inspect`.

const tensors = data.tensors.map(([name, dtype, dimensions, bytes, sameAs, statistics]) => {
  const [min, max, mean, std, nonFinite, start, width, ...counts] = (statistics ?? []).map(number);
  const known = (value) => (Number.isNaN(value) ? null : value);
  return {
    name, dtype, dimensions, bytes, start, width, counts,
    min: known(min), max: known(max), mean: known(mean), std: known(std),
    nonFinite: nonFinite || null,
    bins: counts.length || null,
    tie: sameAs === null ? null : `= ${sameAs}`,
  };
});
// Tied tensors count once.
const stored = tensors.filter((row) => row.tie === null && row.bytes > 0);
const bytesOf = (rows) => sum(rows, (row) => row.bytes);
const totalBytes = bytesOf(stored);
const dtypes = [...groupBy(stored, (row) => row.dtype)]
  .map(([dtype, rows]) => ({ dtype, bytes: bytesOf(rows) })).sort((a, b) => b.bytes - a.bytes);
const colours = new Map(dtypes.map(({ dtype }, i) => [dtype, `kind-${Math.min(i, 5)}`]));

function size(bytes) {
  if (bytes < 1024) return `${bytes} B`;
  const unit = Math.floor(Math.log2(bytes * 1.00005) / 10);
  return `${(bytes / 1024 ** unit).toFixed(1)} ${" KMGTPE"[unit]}iB`;
}

// A module, whose rows share the first `depth` parts of their names. It takes in the levels below
// it that do not branch.
function makeNode(rows, depth) {
  const parts = rows[0].parts;
  const from = Math.max(0, depth - 1);
  while (depth < parts.length && rows.every((row) => row.parts[depth] === parts[depth])) depth++;
  return {
    rows, depth, bytes: bytesOf(rows),
    label: parts.slice(from, depth).join("."),
    name: parts.slice(0, depth).join("."),
  };
}

// The largest first. They are made only when they are drawn.
function childrenOf(node) {
  if (!node.children) {
    const groups = [...groupBy(node.rows, (row) => row.parts[node.depth]).values()];
    node.children = groups.length < 2 ? [] : groups.map((rows) => makeNode(rows, node.depth + 1));
    node.children.sort((a, b) => b.bytes - a.bytes);
  }
  return node.children;
}

// Fills the box with strips along its shorter side. A strip grows while that makes its parts
// more square.
function squarify(nodes, { x, y, width, height }, place) {
  let left = bytesOf(nodes);
  for (let start = 0; start < nodes.length;) {
    const side = Math.min(width, height);
    const scale = (width * height) / left;
    let [end, bytes, best] = [start, 0, Infinity];
    for (; end < nodes.length; end++) {
      const square = (((bytes + nodes[end].bytes) * scale) / side) ** 2;
      const worst = Math.max((nodes[start].bytes * scale) / square, square / (nodes[end].bytes * scale));
      if (worst > best) break;
      [bytes, best] = [bytes + nodes[end].bytes, worst];
    }
    const thickness = (bytes * scale) / side;
    const upright = width >= height;
    for (let along = 0; start < end; start++) {
      const length = (side * nodes[start].bytes) / bytes;
      place(nodes[start], upright ? { x, y: y + along, width: thickness, height: length }
        : { x: x + along, y, width: length, height: thickness });
      along += length;
    }
    if (upright) [x, width] = [x + thickness, width - thickness];
    else [y, height] = [y + thickness, height - thickness];
    left -= bytes;
  }
}

class TreeMap {
  static MOST_CHILDREN = 400;

  constructor(table) {
    for (const row of stored) row.parts = row.name.split(".");
    this.table = table;
    this.trail = element("div", "controls");
    this.area = element("div", "treemap");
    this.path = [makeNode(stored, 0)];
    new ResizeObserver(() => this.draw()).observe(this.area);
  }

  open(path) {
    this.path = path;
    const node = path.at(-1);
    this.table.showOnly(path.length > 1 ? node.rows : null, node.name || node.label);
    this.draw();
  }

  draw() {
    this.trail.replaceChildren(...this.path.map((node, i) =>
      button("name", `${i ? node.label : node.label || "everything"} · ${size(node.bytes)}`,
        () => this.open(this.path.slice(0, i + 1)))));
    this.area.replaceChildren();
    const box = { x: 0, y: 0, width: this.area.clientWidth, height: this.area.clientHeight };
    if (this.partsOf(this.path.at(-1)).length > 0) this.drawChildren(this.path, box);
    else this.drawNode(this.path, box);
  }

  // The smallest of very many children become one, which can be opened in its turn.
  partsOf(node) {
    const children = childrenOf(node);
    if (children.length <= TreeMap.MOST_CHILDREN) return children;
    const rest = children.slice(TreeMap.MOST_CHILDREN);
    const rows = rest.flatMap((child) => child.rows);
    const label = `(${commas(rest.length)} more)`;
    const others = { rows, label, name: label, bytes: bytesOf(rows), children: rest, closed: true };
    return [...children.slice(0, TreeMap.MOST_CHILDREN), others].sort((a, b) => b.bytes - a.bytes);
  }

  drawChildren(path, box) {
    squarify(this.partsOf(path.at(-1)), box, (child, own) => this.drawNode([...path, child], own));
  }

  drawNode(path, { x, y, width, height }) {
    if (!(width >= 1 && height >= 1)) return;
    const node = path.at(-1);
    const largest = node.rows.reduce((a, b) => (b.bytes > a.bytes ? b : a));
    // A weight with its bias reads better as one box, and so do parts too small to point at.
    const opens = width > 70 && height > 46 && !node.closed && largest.bytes < 0.99 * node.bytes &&
      childrenOf(node).length > 0 && width * height > 100 * this.partsOf(node).length;
    const hasRoom = width > 30 && height > 17;
    const box = element("div",
      `box ${opens ? "module" : colours.get(largest.dtype)} ${hasRoom ? "" : "tiny"}`);
    if (hasRoom) box.append(node.label || node.name);
    if (opens && width > 130) box.append(element("span", "soft", ` ${size(node.bytes)}`));
    if (!opens && width > 64 && height > 36) box.append(element("div", "", size(node.bytes)));
    Object.assign(box.style, { left: `${x}px`, top: `${y}px`, width: `${width}px`, height: `${height}px` });
    box.addEventListener("click", () => this.open(path));
    this.area.append(withTip(box, () => [
      node.name,
      `${size(node.bytes)}, ${figure((100 * node.bytes) / totalBytes, 2)}% of all`,
      node.rows.length > 1 ? counted(node.rows.length, "tensor") : `${largest.dtype} ${largest.dimensions}`,
    ].join("\n")));
    if (opens) this.drawChildren(path, { x: x + 3, y: y + 19, width: width - 6, height: height - 22 });
  }
}

// A bin that is not empty always shows, so that a lone outlier does.
function histogram({ counts, start, width }) {
  const [step, height] = [96 / Math.max(counts.length, 8), 18];
  const highest = Math.max(...counts);
  const bars = counts.map((count, i) => {
    const rise = count && Math.max(1, (height * count) / highest);
    return `M${i * step} ${height}v${-rise}h${step - 1}v${rise}z`;
  });
  return withTip(shape("svg", { class: "histogram", width: 96, height }, shape("path", { d: bars.join("") })),
    () => counts.map((count, i) => `from ${figure(start + i * width, 6)}: ${commas(count)}`).join("\n"));
}

const nonFinite = sum(tensors, (row) => (row.tie === null ? row.nonFinite : 0));
const allMeasured = stored.every((row) => row.start !== undefined);
const valueCount = data.totals[0][0];
showHeader("inspect", [
  ["format", data.facts[0][1]],
  ["tensors", commas(tensors.length)],
  ["tensor data", size(totalBytes)],
  ["other values", commas(valueCount)],
  [`NaN or infinite${allMeasured ? "" : ", where measured"}`,
    commas(nonFinite), nonFinite > 0 ? "alarm" : ""],
]);

const tensorTable = new Table("tensors", "tensor", tensors, [
  { title: "Name", key: "name", kind: "name" },
  { title: "Dtype", key: "dtype", kind: "soft" },
  { title: "Shape", key: "dimensions", kind: "soft" },
  { title: "Size", key: "bytes", kind: "number", show: (row) => size(row.bytes) },
  { title: "Min", key: "min", kind: "number" },
  { title: "Max", key: "max", kind: "number" },
  { title: "Mean", key: "mean", kind: "number" },
  { title: "Std", key: "std", kind: "number" },
  nonFiniteColumn,
  { title: "Histogram", key: "bins", show: histogram },
  { title: "Tied", key: "tie", kind: "name" },
], { choices: "dtype" });

if (stored.length > 0) {
  const map = new TreeMap(tensorTable);
  const legend = dtypes.map(({ dtype, bytes }) =>
    element("span", "", element("i", `cell ${colours.get(dtype)}`), `${dtype}, ${size(bytes)}`));
  section("Where the bytes are", "Click a module to open it, and to list its tensors.",
    element("div", "legend", ...legend), map.trail, map.area);
  map.draw();
}
showWarnings();
if (tensors.length > 0) section("Tensors", "Statistics are of the finite values.", tensorTable.root);
showValues("Other values", data.values.map(([name, type, value]) => ({ name, type, value })), valueCount, [
  { title: "Name", key: "name", kind: "name" },
  { title: "Type", key: "type", kind: "soft" },
  { title: "Value", key: "value", kind: "name" },
]);
if (data.facts.length > 1) {
  section("About the file", "",
    new Table("facts", "fact", data.facts.map(([name, value]) => ({ name, value })), [
      { title: "Name", key: "name" },
      { title: "Value", key: "value", kind: "name" },
    ]).root);
}
