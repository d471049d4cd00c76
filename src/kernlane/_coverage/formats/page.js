"use strict";

const report = JSON.parse(document.getElementById("data").textContent);
const find = (selector) => document.querySelector(selector);

const MEANINGS = {
  covered: "ran on the host",
  partly: "a branch not taken",
  missed: "missed",
  ran: "ran on a device",
  uncertain: "may have run",
  compiled: "only compiled",
  unreached: "never reached",
};
const sum = (file, part) => file.totals[0][part] + file.totals[1][part];
const COLUMNS = {
  "All lines": (file) => [sum(file, 0), sum(file, 1)],
  Host: (file) => file.totals[0],
  Kernels: (file) => file.totals[1],
  Branches: (file) => file.totals[2],
};
const columns = Object.keys(COLUMNS).filter((name) => report.files.some((file) => COLUMNS[name](file)[1]));

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

function marked(target, mark) {
  if (mark) {
    target.className = "marked";
    target.style.setProperty("--mark", `var(--${mark})`);
  }
  return target;
}

// Rounded down, as in the terminal.
function figure([covered, total]) {
  return total ? `${(Math.floor((1000 * covered) / total) / 10).toFixed(1)}% of ${total}` : "";
}

function leastCoveredFirst(column) {
  const share = ([covered, total]) => (total ? covered / total : 2);
  return (a, b) => share(column(a)) - share(column(b)) || column(b)[1] - column(a)[1];
}

let order = columns[0];

function showFiles() {
  const wanted = find("#search").value.toLowerCase();
  const files = report.files.filter((file) => file.name.toLowerCase().includes(wanted));
  if (order in COLUMNS) files.sort(leastCoveredFirst(COLUMNS[order]));
  const rows = document.createDocumentFragment();
  for (const file of files) {
    const link = element("a", file.name);
    link.href = `#${encodeURIComponent(file.name)}`;
    rows.append(element("tr", element("td", link), ...columns.map((name) => element("td", figure(COLUMNS[name](file))))));
  }
  find("#files tbody").replaceChildren(rows);
  for (const heading of find("#files thead tr").children) {
    heading.ariaSort = heading.textContent === order ? "ascending" : null;
  }
}

function showSource(file) {
  find("#name").textContent = file.name;
  const marks = Object.values(file.marks);
  const legend = Object.keys(MEANINGS).map((mark) => [mark, marks.filter((each) => each === mark).length]);
  find("#legend").replaceChildren(
    ...legend.filter(([, count]) => count).map(([mark, count]) => marked(element("span", `${MEANINGS[mark]}: ${count}`), mark)),
  );
  const rows = document.createDocumentFragment();
  file.text.replace(/\n$/, "").split("\n").forEach((text, index) => {
    const mark = file.marks[index + 1];
    const remark = file.remarks[index + 1] ?? (mark === "covered" ? "" : (MEANINGS[mark] ?? ""));
    rows.append(marked(element("tr", element("td", index + 1), element("td", text), element("td", remark)), mark));
  });
  find("#lines").replaceChildren(rows);
}

function follow() {
  const file = report.files.find((each) => `#${encodeURIComponent(each.name).replaceAll("%2F", "/")}` === location.hash.replaceAll("%2F", "/"));
  find("#overview").hidden = Boolean(file);
  find("#source").hidden = !file;
  if (file) {
    showSource(file);
    scrollTo(0, 0);
  }
}

for (const name of ["totals", "gaps"]) find(`#${name}`).append(...report[name].map((line) => element("li", line)));
for (const name of ["File", ...columns]) {
  const button = element("button", name);
  button.onclick = () => {
    order = name;
    showFiles();
  };
  find("#files thead tr").append(element("th", button));
}
find("#search").oninput = showFiles;
onhashchange = follow;
showFiles();
follow();
