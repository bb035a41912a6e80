// The page of `ckpt run scan`.

const checkpoints = data.checkpoints.map(
  ([id, problem, norm, relative, mostChanged, nonFinite, spoiled, names, figures]) => ({
    id, mostChanged, spoiled,
    norm: number(norm),
    relative: number(relative),
    nonFinite: nonFinite || null,
    remark: problem || (spoiled && `first in ${spoiled}`),
    ...Object.fromEntries(names.map((name, i) => [`metric ${name}`, number(figures[i])])),
  }));
const metrics = [...new Set(data.checkpoints.flatMap((row) => row[7]))]
  .sort((a, b) => b.includes("loss") - a.includes("loss"));
const firstSpoiled = checkpoints.find((row) => row.nonFinite);

// Ids that count upwards are steps, and lie as far apart as they are. Others lie evenly.
const areSteps = checkpoints.every((row, i) =>
  /^\d{1,15}$/.test(row.id) && (i === 0 || Number(row.id) > Number(checkpoints[i - 1].id)));
checkpoints.forEach((row, i) => { row.position = areSteps ? Number(row.id) : i; });

const CHART = { width: 360, height: 190, left: 56, right: 346, top: 18, bottom: 166 };

// Maps one range onto another. Halving keeps the widest range of numbers finite.
function scale([low, high], from, to) {
  if (!(high > low)) return () => (from + to) / 2;
  return (value) => from + ((value / 2 - low / 2) / (high / 2 - low / 2)) * (to - from);
}

const xOf = scale(extent(checkpoints.map((row) => row.position)), CHART.left + 6, CHART.right);
const label = (x, y, anchor, text, className = "") =>
  shape("text", { x, y, "text-anchor": anchor, class: className }, text);

// A few round numbers that take in the range.
function ticks([low, high]) {
  if (low > high) return [];
  const rough = high / 3 - low / 3;
  if (!(rough > 1e-13 * Math.abs(high) + 1e-300)) return [low];
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((each) => each * power >= rough * 0.75);
  const first = Math.floor(low / step);
  return Array.from({ length: Math.ceil(high / step) - first + 1 }, (_, i) => (first + i) * step)
    .filter(Number.isFinite);
}

function drawIds(svg) {
  let free = -Infinity;
  for (const row of checkpoints) {
    const text = row.id.length > 12 ? `${row.id.slice(0, 11)}…` : row.id;
    const [x, half] = [xOf(row.position), 3.5 * text.length];
    if (x - half < free || x + half > CHART.width) continue;
    svg.append(label(x, CHART.height - 6, "middle", text));
    free = x + half + 16;
  }
}

function drawFirstNonFinite(svg) {
  const x = xOf(firstSpoiled.position);
  const { top, bottom, right } = CHART;
  svg.append(shape("rect", { class: "spoiled", x, y: top, width: right + 6 - x, height: bottom - top }),
    shape("line", { class: "mark", x1: x, x2: x, y1: top - 4, y2: bottom }),
    label(x, top - 7, x > CHART.width / 2 ? "end" : "start", "first NaN or ∞", "alarm"));
}

// `valueOf` gives null or undefined where there is none. NaN breaks the curve.
function drawChart(title, valueOf, fromZero) {
  const rows = checkpoints.filter((row) => (valueOf(row) ?? null) !== null);
  const levels = ticks(extent([...rows.map(valueOf), ...(fromZero ? [0] : [])]));
  const yOf = scale([levels[0], levels.at(-1)], CHART.bottom, CHART.top);
  const svg = shape("svg", { viewBox: `0 0 ${CHART.width} ${CHART.height}`, role: "img", "aria-label": title });
  if (firstSpoiled) drawFirstNonFinite(svg);
  const closeness = Math.log10(Math.abs(levels[0]) / (levels[1] - levels[0]));
  const digits = closeness > 1 ? Math.min(15, Math.floor(closeness) + 2) : 3;
  for (const level of levels) {
    const y = yOf(level);
    svg.append(shape("line", { class: "rule", x1: CHART.left, x2: CHART.right + 6, y1: y, y2: y }),
      label(CHART.left - 6, y + 4, "end", figure(level, digits)));
  }
  drawIds(svg);
  let [curve, pen] = ["", "M"];
  for (const row of rows) {
    const [x, value] = [xOf(row.position), valueOf(row)];
    const finite = Number.isFinite(value);
    if (finite) curve += `${pen}${x} ${yOf(value)}`;
    pen = finite ? "L" : "M";
    const mark = finite ? shape("circle", { class: "point", cx: x, cy: yOf(value), r: rows.length > 60 ? 1 : 3 })
      : label(x, CHART.bottom - 4, "middle", "×", "alarm");
    svg.append(withTip(mark, () => `${row.id}\n${title}: ${figure(value, 6)}`));
  }
  svg.insertBefore(shape("path", { class: "curve", d: curve }), svg.querySelector(".point"));
  return element("div", "chart", element("h3", "", title), svg);
}

const largestUpdate = extent(checkpoints.map((row) => row.relative))[1];
showHeader("run scan", [
  ["checkpoints", commas(checkpoints.length)],
  ["largest update", largestUpdate >= 0 ? figure(largestUpdate) : "none"],
  firstSpoiled ? ["first NaN or infinity", firstSpoiled.id, "alarm"] : ["NaN or infinity", "none"],
]);
if (checkpoints.length > 0) {
  // The finite rest of a spoiled checkpoint would flatten the curve of the others.
  const startsWell = firstSpoiled !== checkpoints[0];
  const whileFinite = (key) => (row) => (startsWell && row.nonFinite ? NaN : row[key]);
  section("Along the run",
    "An update is the norm of the change since the checkpoint before, over the norm of that one.",
    element("div", "charts",
      drawChart("Size of each update", whileFinite("relative"), true),
      drawChart("Norm of all floating tensors", whileFinite("norm"), false),
      ...metrics.slice(0, 40).map((name) => drawChart(name, (row) => row[`metric ${name}`], false))));
  section("Checkpoints", "", new Table("checkpoints", "checkpoint", checkpoints, [
    { title: "Id", key: "id" },
    { title: "Norm", key: "norm", kind: "number", show: (row) => figure(row.norm, 7) },
    { title: "Update", key: "relative", kind: "number",
      show: (row) => withBar(figure(row.relative), row.relative, largestUpdate) },
    ...metrics.map((name) => ({ title: name, key: `metric ${name}`, kind: "number" })),
    { title: "Moved most", key: "mostChanged", kind: "name" },
    nonFiniteColumn,
    { title: "Remark", key: "remark", kind: "prose" },
  ]).root);
}
showWarnings();
