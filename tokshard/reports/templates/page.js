"use strict";
// The address says what is shown: the filters, and a shard or a finding to go to. The history
// entry keeps the rest of what the reader left: the scroll position, the focus and the open folds.
const FILTERS = ["q", "severity", "rule", "standing"];
const TARGET = /^(shard|finding|about)=/;

const byId = (id) => document.getElementById(id);
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const linked = (link) => byId(link.getAttribute("href").slice(1));

const cells = all("#map a");
const groups = all("article").map((article) => ({ article, findings: all(".finding", article) }));
const files = all("#shards > p").map((row) => ({ row, findings: all("a", row).map(linked) }));
const folds = all("details");
const focusable = all("a, summary, input, select, button");

// Filters

const chosenFilters = () => Object.fromEntries(FILTERS.map((name) => [name, byId(name).value]));

const searchable = new Map();
function mentions(element, text) {
  if (!searchable.has(element)) {
    const parts = all("summary code, .message, li, :scope > :is(code, small, em)", element);
    searchable.set(element, parts.map((part) => part.textContent).join("\n").toLowerCase());
  }
  return searchable.get(element).includes(text);
}

function matching({ q, severity, rule, standing }) {
  const text = q.trim().toLowerCase();
  const kept = new Set(groups
    .filter(({ article }) =>
      (!severity || article.className === severity) &&
      (!rule || article.dataset.rule === rule) &&
      (!standing || article.dataset.standing.split(", ").includes(standing)))
    .flatMap(({ article, findings }) => findings.filter((finding) =>
      !text || article.dataset.rule.includes(text) || mentions(finding, text))));
  const rows = files.filter(({ row, findings }) =>
    findings.some((finding) => kept.has(finding)) ||
    (!severity && !rule && !standing && (!text || mentions(row, text))));
  return { findings: kept, rows: new Set(rows.map(({ row }) => row)) };
}

function filter() {
  const filters = chosenFilters();
  const isFiltered = Object.values(filters).some(Boolean);
  const { findings, rows } = matching(filters);
  for (const { article, findings: own } of groups) {
    for (const finding of own) finding.hidden = !findings.has(finding);
    const count = own.filter((finding) => !finding.hidden).length;
    article.hidden = !count;
    article.querySelector(".count").textContent =
      (count < own.length ? `${count.toLocaleString("en")} of ` : "") + counted(own.length, "finding");
  }
  for (const { row } of files) row.hidden = !rows.has(row);
  for (const cell of cells) cell.classList.toggle("dim", linked(cell).hidden);
  if (byId("shards")) {
    byId("shards").querySelector("span").textContent = rows.size.toLocaleString("en");
    byId("shards").open = Boolean(filters.q) && !findings.size;
  }
  byId("matches").value =
    `${counted(findings.size, "finding")}, ${counted(rows.size, "file")}` +
    (isFiltered ? ` for ${Object.values(filters).filter(Boolean).join(" and ")}` : "");
  byId("clear").hidden = !isFiltered;
  byId("findings").classList.toggle("filtered", isFiltered);

  const { rows: named } = filters.q.trim() ? matching({ q: filters.q }) : { rows };
  const hiddenFiles = named.size - rows.size;
  const [words, link] = byId("hint").children;
  byId("hint").hidden = !hiddenFiles;
  words.textContent = `The other filters hide ${counted(hiddenFiles, "file")} with this text.`;
  link.href = address({ q: filters.q });
}

// Addresses

function address(filters, target = "") {
  const query = new URLSearchParams(Object.entries(filters).filter(([, value]) => value));
  return `#${[target, query.toString()].filter(Boolean).join("&")}`;
}

// A mail or chat program may have escaped the address in another way.
function findTarget(target) {
  const plain = (text) => new URLSearchParams(text).toString();
  const wanted = plain(target);
  return byId(target) ?? all("[id*='=']").find((element) => plain(element.id) === wanted);
}

const quoted = (text) => text.replace(/\p{C}/gu, (c) => `\\u{${c.codePointAt(0).toString(16)}}`);

function whatWasLost(target) {
  const { shard, finding } = Object.fromEntries(new URLSearchParams(target));
  const row = shard && findTarget(target.split("&").find((part) => part.startsWith("shard=")));
  if (shard && !row) return `${shard} is not in this report.`;
  if (!row) return `That ${finding ?? ""} finding is not in this report, or its details have changed.`;
  return `${shard} has no ${finding} finding in this report. Its status is: ${row.firstChild.textContent}.`;
}

// Shows what the address says, and returns the element to go to.
function render() {
  const hash = location.hash.slice(1);
  const query = new URLSearchParams(hash);
  const target = hash.split("&").filter((part) => TARGET.test(part)).join("&");
  const notices = [];
  for (const name of FILTERS) {
    const wanted = query.get(name) ?? "";
    byId(name).value = wanted;
    if (name !== "q" && byId(name).value !== wanted) {
      byId(name).value = "";
      notices.push(`No finding of this report matches “${wanted}”, so that filter is off.`);
    }
  }
  filter();

  const element = target && findTarget(target);
  if (target && !element) notices.push(whatWasLost(target));
  const own = files.find(({ row }) => row === element)?.findings;
  const shown = own?.length ? own : element ? [element] : [];
  if (shown.length && shown.every((each) => each.hidden)) {
    for (const name of FILTERS) byId(name).value = "";
    history.replaceState(history.state, "", address({}, target));
    filter();
  }
  unmark();
  for (const each of shown) {
    each.classList.add("target");
    each.closest("details").open = true;
  }
  byId("notice").hidden = !notices.length;
  byId("notice").textContent = quoted(notices.join(" "));
  if (notices.length) return byId("notice");
  return shown.find((each) => !each.hidden) ?? (hash ? byId("findings") : null);
}

function unmark() {
  for (const element of all(".target")) element.classList.remove("target");
  byId("notice").hidden = true;
}

function arrive() {
  clearTimeout(pendingSave);
  const element = render();
  const left = history.state;
  // An entry may outlive its page, which tonight's scan replaces.
  if (left?.page === document.querySelector("header").textContent) {
    const open = new Set(left.open);
    folds.forEach((fold, index) => { fold.open = open.has(index); });
    focusable[left.focus]?.focus({ preventScroll: true });
    scrollTo(0, left.scroll);
  } else if (element) {
    const handle = element.matches(".finding") ? element.firstElementChild : element;
    if (handle === element) element.tabIndex = -1;
    handle.focus({ preventScroll: true });
    element.scrollIntoView();
  }
}

let pendingSave;
function save() {
  clearTimeout(pendingSave);
  history.replaceState({
    page: document.querySelector("header").textContent,
    scroll: scrollY,
    focus: focusable.indexOf(document.activeElement),
    open: folds.flatMap((fold, index) => (fold.open ? [index] : [])),
  }, "");
}

// Browsers limit how often the history may be written.
function saveSoon() {
  clearTimeout(pendingSave);
  pendingSave = setTimeout(save, 150);
}

function follow(link) {
  const hash = link.getAttribute("href");
  save();
  const isTarget = TARGET.test(hash.slice(1));
  history.pushState(null, "", isTarget ? address(chosenFilters(), hash.slice(1)) : hash);
  arrive();
}

// One word that is typed is one step back, not one for each letter.
function refilter(isSameStep) {
  if (!isSameStep) save();
  history[isSameStep ? "replaceState" : "pushState"](null, "", address(chosenFilters()));
  unmark();
  filter();
  saveSoon();
}

// The map

// The nearest cell in the row above or below; rows end wherever the window does.
function neighbourRow(index, step) {
  const { offsetTop, offsetLeft } = cells[index];
  while (cells[index + step] && cells[index].offsetTop === offsetTop) index += step;
  const distance = (cell) => Math.abs(cell.offsetLeft - offsetLeft);
  const row = cells.filter((cell) => cell.offsetTop === cells[index].offsetTop);
  return row.reduce((best, cell) => (distance(cell) < distance(best) ? cell : best));
}

// The map is one tab stop, not thousands.
function steerMap(map) {
  const moves = {
    ArrowLeft: (index) => cells[index - 1],
    ArrowRight: (index) => cells[index + 1],
    ArrowUp: (index) => neighbourRow(index, -1),
    ArrowDown: (index) => neighbourRow(index, 1),
    Home: () => cells[0],
    End: () => cells.at(-1),
  };
  let current = cells[0];
  current.tabIndex = 0;
  byId("caption").hidden = false;
  const onCell = (type, act) => map.addEventListener(type, (event) => {
    if (event.target.matches("a")) act(event.target, event);
  });
  const describe = (cell) => { byId("caption").textContent = cell.title; };
  onCell("mouseover", describe);
  onCell("focusin", (cell) => {
    current.tabIndex = -1;
    current = cell;
    current.tabIndex = 0;
    describe(cell);
  });
  onCell("keydown", (cell, event) => {
    if (!(event.key in moves) || event.altKey || event.metaKey) return;
    event.preventDefault();
    moves[event.key](cells.indexOf(cell))?.focus();
  });
}

// Commands

async function copy(button) {
  const code = button.previousElementSibling;
  let isCopied = true;
  try {
    await navigator.clipboard.writeText(code.textContent);
  } catch { // a page on plain HTTP has no clipboard object
    getSelection().selectAllChildren(code);
    isCopied = document.execCommand("copy");
  }
  button.textContent = isCopied ? "Copied" : "Selected";
  setTimeout(() => { button.textContent = "Copy"; }, 2000);
}

document.addEventListener("click", (event) => {
  const clicked = (selector) => event.target.closest(selector);
  if (clicked(".copy")) {
    copy(clicked(".copy"));
  } else if (clicked("#clear")) {
    for (const name of FILTERS) byId(name).value = "";
    refilter(false);
    byId("q").focus({ preventScroll: true });
  } else if (clicked(".finding > summary")) {
    const { id, open } = clicked(".finding");
    history.replaceState(history.state, "", address(chosenFilters(), open ? "" : id));
    unmark();
  } else if (clicked("a") && !(event.ctrlKey || event.metaKey || event.shiftKey || event.altKey)) {
    event.preventDefault();
    follow(clicked("a"));
  }
});
byId("filters").addEventListener("input", ({ target }) => {
  refilter(target.id === "q" && new URLSearchParams(location.hash.slice(1)).has("q"));
});
document.addEventListener("toggle", saveSoon, true);
addEventListener("scroll", saveSoon);
addEventListener("pagehide", save);
addEventListener("popstate", arrive);

history.scrollRestoration = "manual";
document.documentElement.className = "scripted";
byId("filters").hidden = false;
if (cells.length) steerMap(byId("map"));
arrive();
