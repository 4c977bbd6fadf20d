// The last part of the viewer's script: the pointer, the keyboard and the address change `state`.
#pragma once

namespace attile::detail {

inline constexpr const char* page_input_script = R"js(
let isQueued = false;
function redraw() {
  if (isQueued) return;
  isQueued = true;
  requestAnimationFrame(() => { isQueued = false; draw(); });
}

function hover(hovered) {
  state.hovered = hovered;
  redraw();
}

// The address holds the choice, so that a link or a reload shows the same.
function update(change) {
  Object.assign(state, {hovered: null}, change);
  const {view, head, head: {layer}} = state;
  const fits = (place, count) => place >= 0 && place < count;
  if (!fits(state.kept.row, head.rows) && !fits(state.kept.key, head.keys)) state.kept = {};
  const {row, key} = state.kept;
  const fields = {view, kind: layer.kind, layer: layer.number, head: head.number, query: layer.rows[row], key};
  const given = Object.entries(fields).filter(([, value]) => value !== undefined);
  history.replaceState(null, "", `#${new URLSearchParams(given)}`);
  redraw();
}

function readAddress() {
  const fields = new URLSearchParams(location.hash.slice(1)), number = name => parseInt(fields.get(name));
  const layers = kinds.get(fields.get("kind")) ?? kinds.get(data.layers[0].kind);
  const layer = layers.find(other => other.number === number("layer")) ?? layers[0];
  const row = layer.rows.indexOf(number("query")), key = number("key");
  Object.assign(state, {
    view: fields.get("view") === "model" ? "model" : "head",
    head: layer.heads.find(head => head.number === number("head")) ?? layer.heads[0],
    others: new Set(fields.has("head") ? [] : layer.heads.map(head => head.number)),
    kept: row >= 0 ? {row} : key >= 0 && key < layer.keys ? {key} : {},
  });
  draw();
  reveal();
}

function reveal() {
  const {row, key} = state.kept;
  const token = byId("queries").children[row] ?? byId("keys").children[key];
  const element = state.view === "model" ? state.head.cell : token;
  element?.scrollIntoView({block: "nearest", inline: "nearest"});
  if (state.view === "model" && document.activeElement.head) element.focus();
}

const stepIn = (list, item, step) => list[Math.max(0, Math.min(list.indexOf(item) + step, list.length - 1))];
const headLike = layer => layer.heads.find(head => head.number === state.head.number) ?? layer.heads[0];
const chooseLayer = layer => update({head: headLike(layer)});

function chooseKind(kind) {
  const layers = kinds.get(kind);
  update({head: headLike(layers.find(layer => layer.number === state.head.layer.number) ?? layers[0]), kept: {}});
}

function chooseHead(head, keepsOthers) {
  const others = new Set(keepsOthers ? shownHeads().map(shown => shown.number) : []);
  if (head !== state.head && others.delete(head.number)) update({others});
  else update({head, others});
}

function toggleAllHeads() {
  const {heads} = state.head.layer;
  update({others: new Set(shownHeads().length === heads.length ? [] : heads.map(head => head.number))});
}

function stepToken(step) {
  const [side, count] = "key" in state.kept ? ["key", state.head.keys] : ["row", state.head.rows];
  update({kept: {[side]: Math.max(0, Math.min((state.kept[side] ?? -1) + step, count - 1))}});
}

function switchSide() {
  const {row = 0, key} = state.kept;
  const {rows, keys} = state.head;
  update({kept: key === undefined ? {key: Math.min(row, keys - 1)} : {row: Math.min(key, rows - 1)}});
}

function setTheme(isDark) {
  document.documentElement.dataset.theme = isDark ? "dark" : "light";
  redraw();
}
const toggleTheme = () => setTheme(document.documentElement.dataset.theme !== "dark");

const stepLayer = step => chooseLayer(stepIn(kinds.get(state.head.layer.kind), state.head.layer, step));
const stepHead = step => update({head: stepIn(state.head.layer.heads, state.head, step)});
const stepDown = step => state.view === "head" ? stepToken(step) : stepLayer(step);
const KEYS = {
  arrowup: () => stepDown(-1), arrowdown: () => stepDown(1),
  pageup: () => stepDown(-20), pagedown: () => stepDown(20),
  home: () => stepDown(-Infinity), end: () => stepDown(Infinity),
  arrowleft: () => stepHead(-1), arrowright: () => stepHead(1),
  "[": () => stepLayer(-1), "]": () => stepLayer(1),
  s: switchSide,
  a: toggleAllHeads,
  v: () => update({view: state.view === "head" ? "model" : "head"}),
  k: () => chooseKind([...kinds.keys(), ...kinds.keys()][[...kinds.keys()].indexOf(state.head.layer.kind) + 1]),
  t: toggleTheme,
  escape: () => update({kept: {}}),
};

addEventListener("keydown", event => {
  const action = KEYS[event.key.toLowerCase()];
  if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  action();
  requestAnimationFrame(reveal);
});

// A token is hovered by moving onto it, and not by scrolling under a still pointer, which the keyboard does.
for (const [id, side] of [["queries", "row"], ["keys", "key"]]) {
  byId(id).onpointermove = ({target: {place}}) => place === state.hovered?.[side] || hover({[side]: place});
  byId(id).onpointerleave = () => hover(null);
  byId(id).onclick = ({target: {place}}) => update({kept: place === state.kept[side] ? {} : {[side]: place}});
}

byId("grid").onpointermove = ({target}) => {
  const head = target.closest(".cell")?.head;
  if (!head || head === state.head) return;
  if (head.layer.rows.length !== state.head.rows || head.keys !== state.head.keys) state.kept = {};
  state.head = head;
  redraw();
};
byId("grid").onclick = ({target}) => {
  const head = target.closest(".cell")?.head;
  if (head) update({view: "head", head, others: new Set()});
};

function cellAt({offsetX, offsetY}) {
  const {rows, keys} = state.head;
  const row = Math.floor((offsetY - matrixBox.y) / matrixBox.height * rows);
  const key = Math.floor((offsetX - matrixBox.x) / matrixBox.width * keys);
  return row >= 0 && row < rows && key >= 0 && key < keys ? {row, key} : null;
}
byId("matrix").onpointermove = byId("matrix").onpointerleave = event => {
  const cell = event.type === "pointermove" ? cellAt(event) : null, {head} = state, tip = byId("tip");
  hover(cell);
  tip.hidden = !cell;
  if (!cell) return;
  tip.replaceChildren(make("span", "word", head.layer.rowLabels[cell.row]), "→",
                      make("span", "word", head.layer.keyLabels[cell.key]),
                      make("b", "", percent(head.weight(cell.row, cell.key))));
  Object.assign(tip.style, {left: `${event.clientX}px`, top: `${event.clientY}px`});
};
byId("matrix").onclick = event => {
  const cell = cellAt(event);
  if (!cell) return;
  update({kept: {row: cell.row}});
  reveal();
};

byId("theme").onclick = toggleTheme;
byId("tokens").onscroll = onresize = redraw;
onhashchange = readAddress;

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
prefersDark.onchange = () => setTheme(prefersDark.matches);
setTheme(prefersDark.matches);
byId("title").textContent = document.title = data.title;
readAddress();
)js";

}  // namespace attile::detail
