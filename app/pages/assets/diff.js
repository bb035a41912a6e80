// The page of `ckpt diff`.

const tensors = data.tensors.map(([name, status, from, type, remark, mismatched, figures]) => {
  const [norm, distance, relative, cosine, maxAbs, nonFinite] = (figures ?? []).map(number);
  return {
    name, status, type, norm, distance, relative, cosine, maxAbs,
    mismatched: mismatched || null,
    nonFinite: nonFinite || null,
    remark: from ? `from ${from}` : remark,
  };
});
const [valueCount, overall] = data.totals[0].map(number);
const byStatus = groupBy(tensors, (row) => row.status);
const SIGNS = { added: "+", removed: "−", renamed: "→", reshaped: "↔", changed: "≠" };
const SHADES = 7;

// "h.3.attn.weight" is of the kind "attn.weight", in layer 3 of the stack "h". Further numbers,
// such as those of experts, do not make another kind.
function placeOf(name) {
  const found = /^(|.*?[._/])(\d{1,9})(?:[./](.*))?$/.exec(name);
  if (!found) return { stack: null, layer: 0, kind: name };
  const kind = (found[3] ?? "").replace(/(^|[./])\d+(?=[./]|$)/g, "$1*");
  return { stack: found[1], layer: Number(found[2]), kind };
}

// At most `most` groups. Those that are left over become one.
function fewGroups(rows, keyOf, most, nameOfRest) {
  const groups = [...groupBy(rows, keyOf)];
  if (groups.length <= most) return groups;
  const rest = groups.splice(most - 1);
  return [...groups, [nameOfRest(rest.length), rest.flatMap(([, members]) => members)]];
}

function summarise(rows) {
  const measured = rows.filter((row) => row.norm !== undefined);
  const length = (key) => measured.reduce((total, row) => Math.hypot(total, row[key] ?? 0), 0);
  const distance = length("distance");
  const relative = distance === 0 ? 0 : distance / length("norm");
  const other = rows.find((row) => row.status !== "same");
  return { rows, relative, bad: !Number.isFinite(distance), sign: other && SIGNS[other.status] };
}

// Layers go across, and neighbours share a column where there are too many.
function layOutStack(stack, rows) {
  const layers = [...new Set(rows.map((row) => row.place.layer))].sort((a, b) => a - b);
  const span = Math.ceil(layers.length / 64);
  const columnOf = new Map(layers.map((layer, i) => [layer, Math.floor(i / span)]));
  const labels = [...groupBy(layers, (layer) => columnOf.get(layer)).values()]
    .map((own) => (own.length > 1 ? `${own[0]}–${own.at(-1)}` : `${own[0]}`));
  const kinds = fewGroups(rows, (row) => row.place.kind, 48, (count) => `(${count} more kinds)`);
  const lines = kinds.map(([kind, members]) => {
    const columns = groupBy(members, (row) => columnOf.get(row.place.layer));
    const cells = labels.map((label, i) => columns.has(i) && {
      ...summarise(columns.get(i)), name: `${stack}${label}${kind && "."}${kind}`,
    });
    return { kind: kind || "(the tensor)", cells };
  });
  return { title: `${stack}N`, labels, lines };
}

function layOutMaps() {
  for (const row of tensors) row.place = placeOf(row.name);
  const stacks = [...groupBy(tensors, (row) => row.place.stack)]
    .filter(([stack, rows]) =>
      stack !== null && rows.some((row) => row.place.layer !== rows[0].place.layer));
  const largest = new Set([...stacks].sort((a, b) => b[1].length - a[1].length)
    .slice(0, 12).map(([stack]) => stack));
  const maps = stacks.filter(([stack]) => largest.has(stack)).map((each) => layOutStack(...each));
  const rest = tensors.filter((row) => !largest.has(row.place.stack));
  if (rest.length === 0) return maps;
  const lines = fewGroups(rest, (row) => row.name, 24, (count) => `(${commas(count)} more)`)
    .map(([name, rows]) => ({ kind: name, cells: [{ ...summarise(rows), name }] }));
  return [...maps, { title: maps.length > 0 ? "Outside the layers" : "", labels: [""], lines }];
}

function describeCell({ name, rows, relative }) {
  const counts = [...groupBy(rows, (row) => row.status)]
    .map(([status, own]) => (rows.length > 1 ? `${commas(own.length)} ${status}` : status));
  const lines = [rows.length > 1 ? name : rows[0].name, counts.join(", ")];
  if (relative !== 0) lines[1] += `; relative change ${figure(relative)}`;
  if (rows.length === 1) lines.push(rows[0].type, rows[0].remark);
  return lines.join("\n").trim();
}

function drawCell(cell, shadeOf, hasRoom, table) {
  if (!cell) return element("span");
  let [look, text] = cell.sign ? ["other", cell.sign] : ["same", ""];
  if (cell.bad) [look, text] = ["bad", "!"];
  else if (cell.relative > 0)
    [look, text] = [`heat-${shadeOf(cell.relative)}`, hasRoom ? figure(cell.relative, 2) : ""];
  const made = button(`cell ${look}`, text, () => {
    table.showOnly(cell.rows, cell.name);
    table.root.scrollIntoView({ block: "nearest" });
  });
  made.ariaLabel = cell.name;
  return withTip(made, () => describeCell(cell));
}

function drawMap({ title, labels, lines }, shadeOf, table) {
  const width = Math.max(11, Math.min(52, Math.floor(800 / labels.length) - 2));
  const labelEvery = Math.ceil((8 * labels.at(-1).length + 4) / (width + 2));
  const grid = element("div", "grid", element("span"),
    ...labels.map((label, i) => element("span", "layer", i % labelEvery ? "" : label)));
  grid.style.gridTemplateColumns = `fit-content(380px) repeat(${labels.length}, ${width}px)`;
  grid.style.gridTemplateRows = "17px";
  for (const { kind, cells } of lines) {
    grid.append(withTip(element("span", "name", kind), () => kind),
      ...cells.map((cell) => drawCell(cell, shadeOf, width >= 48, table)));
  }
  return element("div", "map", element("h3", "", title), element("div", "scroller", grid));
}

function drawLegend(cells, low, high) {
  const entry = (look, sign, text) => element("span", "", element("i", `cell ${look}`, sign), text);
  const legend = element("div", "legend");
  if (cells.some((cell) => !cell.sign)) legend.append(entry("same", "", "identical"));
  if (low <= high) {
    const ramp = Array.from({ length: SHADES }, (_, shade) => element("i", `cell heat-${shade}`));
    legend.append(element("span", "", figure(low, 2), element("span", "ramp", ...ramp),
      `${figure(high, 2)}, on a log scale`));
  }
  for (const [status, sign] of Object.entries(SIGNS)) {
    if (cells.some((cell) => cell.sign === sign && cell.relative === 0))
      legend.append(entry("other", sign, status === "changed" ? "changed in another way" : status));
  }
  if (cells.some((cell) => cell.bad)) legend.append(entry("bad", "!", "NaN or infinity"));
  return legend;
}

function showHeatMap(table) {
  const maps = layOutMaps();
  const cells = maps.flatMap((map) => map.lines.flatMap((line) => line.cells)).filter(Boolean);
  const [low, high] = extent(cells.map((cell) => cell.relative).filter((each) => each > 0));
  // Changes that are all alike must not look as if they ranged widely.
  const floor = Math.min(low, high / 10);
  const shadeOf = (relative) => {
    const share = (Math.log(relative) - Math.log(floor)) / (Math.log(high) - Math.log(floor));
    return share < 1 ? Math.floor(share * SHADES) : SHADES - 1;
  };
  section("Where it changed",
    "The norm of each change over the norm before. Click a cell to list its tensors.",
    drawLegend(cells, low <= high ? floor : low, high),
    element("div", "maps", ...maps.map((map) => drawMap(map, shadeOf, table))));
}

function makeTensorTable() {
  const largest = extent(tensors.map((row) => row.relative))[1];
  // Without a figure to sort by, what differs still comes before what does not.
  const isSame = (row) => row.status === "same";
  return new Table("tensors", "tensor", [...tensors].sort((a, b) => isSame(a) - isSame(b)), [
    { title: "Name", key: "name", kind: "name" },
    { title: "Status", key: "status", show: (row) => element("span", `chip ${row.status}`, row.status) },
    { title: "Type", key: "type", kind: "soft" },
    { title: "Relative", key: "relative", kind: "number",
      show: (row) => withBar(figure(row.relative), row.relative, largest) },
    { title: "Cosine", key: "cosine", kind: "number", show: (row) => figure(row.cosine, 6) },
    { title: "Max abs", key: "maxAbs", kind: "number" },
    { title: "Differ", key: "mismatched", kind: "number", show: (row) => commas(row.mismatched) },
    nonFiniteColumn,
    { title: "Remark", key: "remark", kind: "prose" },
  ], { choices: "status", sortBy: "relative" });
}

showHeader("diff", [
  ...["changed", "same", "reshaped", "renamed", "added", "removed"]
    .filter((status, i) => i < 2 || byStatus.has(status))
    .map((status) => [status === "same" ? "identical" : status, commas(byStatus.get(status)?.length ?? 0)]),
  ...(valueCount > 0 ? [["other values", commas(valueCount)]] : []),
  ...(overall === null ? [] : [["relative change", figure(overall), Number.isNaN(overall) ? "alarm" : ""]]),
]);
const tensorTable = makeTensorTable();
if (tensors.some((row) => row.status !== "same")) showHeatMap(tensorTable);
showValues("Other values that differ",
  data.values.map(([name, status, before, after, note]) => ({ name, status, before, after, note })),
  valueCount, [
    { title: "Name", key: "name", kind: "name" },
    { title: "Status", key: "status" },
    { title: "Before", key: "before", kind: "name" },
    { title: "After", key: "after", kind: "name" },
    { title: "Remark", key: "note", kind: "prose" },
  ]);
showWarnings();
if (tensors.length > 0) section("Tensors", "", tensorTable.root);
