"use strict";

const run = JSON.parse(document.getElementById("data").textContent);
const $ = (selector) => document.querySelector(selector);

/** Strings among the children become text nodes, so nothing from a test is ever markup. */
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const seconds = (value = 0) => `${value.toFixed(2)} s`;
const bytes = (value) => (value < 2 ** 30 ? `${Math.round(value / 2 ** 20)} MiB` : `${(value / 2 ** 30).toFixed(1)} GiB`);

function fillList(section, lines) {
  $(section).hidden = !lines.length;
  $(`${section} :is(ul, ol)`).append(...lines.map((line) => element("li", { title: line }, line)));
}

function showSummary() {
  document.title = `Kernlane: ${run.title}`;
  Object.assign($("#title"), { textContent: run.title, className: run.ok ? "" : "bad" });
  $("#facts").textContent = run.facts.join(" · ");
  Object.assign($("#reason"), { textContent: run.reason, hidden: !run.reason });
  for (const name of ["advice", "notes", "coverage"]) fillList(`#${name}`, run[name]);
  const slowest = run.tests.filter((test) => test.seconds).sort((a, b) => b.seconds - a.seconds);
  fillList("#slowest", slowest.slice(0, 30).map((test) => `${seconds(test.seconds)}: ${test.id}`));
}

const key = (style, label) => element("span", { className: "key" }, element("span", { className: "swatch", style }), label);

function showSplit() {
  const colours = { "start-up": "idle", finishing: "idle" };
  $("#split").hidden = !Object.keys(run.split).length;
  for (const [part, length] of Object.entries(run.split)) {
    const [label, colour] = [`${length.toFixed(1)} s ${part}`, `background: var(--${colours[part] ?? part})`];
    $("#split div").append(element("span", { title: label, style: `flex: ${1000 * length}; ${colour}` }));
    $("#split p").append(key(colour, label));
  }
}

// Results. Only a page of rows exists at a time, and a row's details only once it is opened.

const PAGE = 200;
const filter = { outcome: null, cause: null, exactly: null, limit: PAGE };

function details(test) {
  const facts = [
    test.devices && `device ${test.devices.join(", ")}`,
    test.memory && `peak memory ${bytes(test.memory)}`,
    test.configs && `ran ${test.configs.join(", ")}`,
    test.why && `chosen because ${test.why}`,
  ].filter(Boolean);
  const blocks = [test.command, test.message, test.output].filter(Boolean).map((text) => element("pre", {}, text));
  return [element("p", { className: "quiet" }, facts.join(" · ") || (blocks.length ? "" : "No output.")), ...blocks];
}

function row(test) {
  const outcome = element("span", { className: test.failed ? "bad" : "quiet" }, test.flaky ? "flaky" : test.outcome);
  const summary = element("summary", {}, outcome, element("span", {}, test.id), element("span", {}, seconds(test.seconds)));
  const made = element("details", { open: test === filter.exactly }, summary);
  made.addEventListener("toggle", () => made.append(...details(test)), { once: true });
  return made;
}

function showTests(changes) {
  Object.assign(filter, { cause: null, exactly: null, limit: PAGE }, changes);
  const words = $("#search").value.toLowerCase().split(/\s+/);
  const wanted = (test) => {
    test.searched ??= `${test.id} ${test.message ?? ""}`.toLowerCase();
    if (filter.cause !== null) return test.cause === filter.cause;
    return (!filter.outcome || test.outcome === filter.outcome) && words.every((word) => test.searched.includes(word));
  };
  const matching = filter.exactly ? [filter.exactly] : run.tests.filter(wanted);
  $("#tests").replaceChildren(...matching.slice(0, filter.limit).map(row));
  $("#shown").textContent = `${Math.min(filter.limit, matching.length)} of ${matching.length} shown`;
  $("#more").hidden = matching.length <= filter.limit;
  for (const button of document.querySelectorAll("#filters button")) {
    button.setAttribute("aria-pressed", button.value === filter.outcome);
  }
}

function showCauses() {
  $("#causes").hidden = !run.causes.length;
  run.causes.slice(0, PAGE).forEach(({ headline, count }, cause) => {
    const onclick = () => (showTests({ cause }), $("#results").scrollIntoView());
    const button = element("button", { onclick }, `${count} test${count > 1 ? "s" : ""}`);
    $("#causes ol").append(element("li", {}, button, ` ${headline}`));
  });
}

function showResults() {
  for (const [outcome, count] of Object.entries(run.counts)) {
    const onclick = () => showTests({ outcome: filter.outcome === outcome ? null : outcome });
    $("#filters").append(element("button", { value: outcome, onclick }, `${count} ${outcome}`));
  }
  $("#search").oninput = () => showTests({});
  $("#more").onclick = () => showTests({ cause: filter.cause, limit: filter.limit + 5 * PAGE });
  showTests({});
}

// The timeline. Later kinds are drawn over earlier ones, and those inside a test are narrower.

const KINDS = {
  running: ["running", 1],
  ahead: ["compiling ahead", 1],
  holding: ["holding the device", 1],
  waiting: ["waiting for it", 0.5],
  tuning: ["tuning", 0.8],
  compiling: ["compiling", 0.6],
  reference: ["reference", 0.6],
};
const [GUTTER, ROW, HEADING, MEMORY, AXIS] = [130, 16, 24, 44, 20];

/** Each device with its workers' bars, and the moments at which its memory rises and falls. */
function byDevice() {
  const devices = new Map();
  for (const test of run.tests) {
    for (const [kind, start, end, worker] of test.spans ?? []) {
      const source = worker.slice(0, worker.lastIndexOf(" ") + 1); // In a merged report, the run that it is from.
      const held = kind !== "ahead" && test.devices;
      for (const name of held ? test.devices.map((id) => `${source}device ${id}`) : [`${source}no device`]) {
        if (!devices.has(name)) devices.set(name, { workers: new Map(), steps: [] });
        const { workers, steps } = devices.get(name);
        const label = worker.slice(source.length);
        if (!workers.has(label)) workers.set(label, []);
        workers.get(label).push({ kind, start, end, test });
        if (kind === "holding" && test.memory) steps.push([start, test.memory], [end, -test.memory]);
      }
    }
  }
  return [...devices].sort(([a], [b]) => a.localeCompare(b, "en", { numeric: true }));
}

/** A worker that replaced another takes over its row, or a run that isolates its tests would have thousands. */
function rowsOf(workers) {
  const lives = [...workers].map(([label, bars]) => ({
    label,
    bars,
    start: bars.reduce((first, bar) => (bar.kind === "waiting" ? first : Math.min(first, bar.start)), Infinity),
    end: bars.reduce((last, bar) => Math.max(last, bar.end), 0),
  }));
  const rows = [];
  for (const life of lives.sort((a, b) => a.start - b.start)) {
    const free = rows.find((other) => other.end <= life.start);
    if (!free) rows.push({ ...life, first: life.label, workers: 1 });
    else {
      for (const bar of life.bars) free.bars.push(bar);
      Object.assign(free, { end: life.end, label: `${free.first} + ${free.workers++} more` });
    }
  }
  return rows;
}

function layOut() {
  let top = AXIS + (run.phases.length ? ROW : 0);
  const devices = byDevice().map(([name, { workers, steps }]) => {
    const device = { name, top, steps: steps.sort((a, b) => a[0] - b[0] || a[1] - b[1]), rows: rowsOf(workers) };
    top += HEADING + (steps.length ? MEMORY : 0);
    for (const each of device.rows) [each.top, top] = [top, top + ROW];
    return device;
  });
  const rows = devices.flatMap((device) => device.rows);
  const length = rows.reduce((last, each) => Math.max(last, each.end), Math.max(run.length, 0.001));
  return { devices, rows, height: top + 4, length };
}

function drawTimeline(canvas, { devices, height, length }) {
  const width = canvas.clientWidth;
  Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
  const pen = canvas.getContext("2d");
  const style = getComputedStyle(canvas);
  const use = (name) => (pen.fillStyle = style.getPropertyValue(`--${name}`));
  const x = (time) => GUTTER + (time / length) * (width - GUTTER - 8);
  const fill = (from, to, top, tall) => pen.fillRect(x(from), top, Math.max(0.5, x(to) - x(from) - 0.5), tall);
  const write = (text, left, baseline, colour = "quiet") => (use(colour), pen.fillText(text, left, baseline));
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = "12px system-ui, sans-serif";

  const decade = 10 ** Math.floor(Math.log10(length / 4));
  const step = [1, 2, 5, 10].map((factor) => factor * decade).find((each) => length / each <= width / 100) ?? length;
  for (let tick = 0; tick * step <= length; tick++) {
    use("panel");
    pen.fillRect(x(tick * step), AXIS - 4, 1, height);
    write(`${+(tick * step).toPrecision(6)} s`, Math.min(x(tick * step), width - 36), 12);
  }
  if (run.phases.length) write("before the tests", 0, AXIS + ROW - 4, "ink");
  for (const [name, start, end] of run.phases) (use(name), fill(start, end, AXIS + 1, ROW - 2));
  for (const { name, top, steps, rows } of devices) {
    write(name, 0, top + HEADING - 8, "ink");
    let used = 0;
    const levels = steps.map(([, change]) => (used += change));
    const peak = levels.reduce((most, level) => Math.max(most, level), 0);
    if (peak) write(`up to ${bytes(peak)}`, 10, top + HEADING + MEMORY / 2);
    use("memory");
    levels.slice(0, -1).forEach((level, i) => {
      const tall = (level / peak) * (MEMORY - 6);
      pen.fillRect(x(steps[i][0]), top + HEADING + MEMORY - 4 - tall, x(steps[i + 1][0]) - x(steps[i][0]), tall);
    });
    for (const { label, bars, top: rowTop } of rows) {
      write(label, 10, rowTop + ROW - 4);
      for (const [kind, [, share]] of Object.entries(KINDS)) {
        const tall = share * (ROW - 2);
        use(kind);
        for (const bar of bars) if (bar.kind === kind) fill(bar.start, bar.end, rowTop + (ROW - tall) / 2, tall);
      }
      use("failed");
      for (const bar of bars) if (bar.test.failed && bar.kind === "running") pen.fillRect(x(bar.end) - 3, rowTop, 3, ROW);
    }
  }
}

function showTimeline() {
  const canvas = $("#timeline canvas");
  const layout = layOut();
  $("#timeline").hidden = !layout.rows.length;
  if (!layout.rows.length) return;
  const phases = run.phases.map(([name]) => [name, [name]]);
  const keys = [...phases, ...Object.entries(KINDS), ["memory", ["memory, as the sum of peaks"]], ["failed", ["failure"]]];
  for (const [kind, [label]] of keys) {
    $("#legend").append(key(`background: var(--${kind})`, label));
  }
  const testAt = ({ offsetX, offsetY }) => {
    const time = ((offsetX - GUTTER) / (canvas.clientWidth - GUTTER - 8)) * layout.length;
    const bars = layout.rows.find(({ top }) => top <= offsetY && offsetY < top + ROW)?.bars ?? [];
    return bars.find((bar) => bar.start <= time && time <= bar.end)?.test;
  };
  canvas.onmousemove = (event) => {
    const test = testAt(event);
    $("#pointed").textContent = test ? `${test.id}: ${test.outcome}, ${seconds(test.seconds)}` : "";
    canvas.style.cursor = test ? "pointer" : "";
  };
  canvas.onclick = (event) => {
    showTests({ exactly: testAt(event) });
    if (filter.exactly) $("#results").scrollIntoView();
  };
  const draw = () => drawTimeline(canvas, layout);
  addEventListener("resize", draw);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
  draw();
}

showSummary();
showCauses();
showSplit();
showResults();
showTimeline();
