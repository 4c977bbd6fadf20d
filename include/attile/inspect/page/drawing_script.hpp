// The second part of the viewer's script: it draws `state`, and redraws only the parts that a change touches.
#pragma once

namespace attile::detail {

inline constexpr const char* page_drawing_script = R"js(
const state = {
  view: "head",
  head: data.layers[0].heads[0],  // the one in the panel; it knows its layer, and the layer its kind
  others: new Set(),              // the numbers of the heads whose lines are drawn beside its
  kept: {},                       // {row}, {key} or neither: the token that a click or the keyboard chose
  hovered: null,                  // the same, or both, while the pointer is on something
};
const focused = () => state.hovered ?? state.kept;
const byId = id => document.getElementById(id);
const themed = name => getComputedStyle(document.documentElement).getPropertyValue(name);

function make(tag, className = "", text = "") {
  return Object.assign(document.createElement(tag), {className, textContent: text});
}

// Whether what a part was last drawn from has changed.
const drawnFrom = new Map();
function changed(part, ...inputs) {
  const before = drawnFrom.get(part);
  drawnFrom.set(part, inputs);
  return !before || inputs.some((input, i) => input !== before[i]);
}

// A cleared canvas, in CSS pixels.
function pen(canvas) {
  const {clientWidth: width, clientHeight: height} = canvas;
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  return {context, width, height};
}

// Buttons are kept where they can be, so that the keyboard's focus stays on them.
function drawButtons(id, choices) {
  const group = byId(id);
  while (group.children.length > choices.length) group.lastChild.remove();
  choices.forEach(({text, pressed, click, hue, current = false}, i) => {
    const button = group.children[i] ?? group.appendChild(make("button"));
    Object.assign(button, {textContent: text, onclick: click, ariaPressed: pressed, ariaCurrent: current});
    button.className = hue ? "chip" : "";
    button.style.setProperty("--hue", hue ?? "");
  });
}

const shownHeads = () => state.head.layer.heads.filter(head => head === state.head || state.others.has(head.number));

function drawControls() {
  const {layer} = state.head, shown = shownHeads();
  const names = {self: kinds.has("decoder") ? "Encoder" : "Self", decoder: "Decoder", cross: "Cross"};
  byId("kinds").hidden = kinds.size < 2;
  drawButtons("kinds", [...kinds.keys()].map(kind => (
    {text: names[kind], pressed: kind === layer.kind, click: () => chooseKind(kind)})));
  drawButtons("views", [["head", "Head view"], ["model", "Model view"]].map(([view, text]) => (
    {text, pressed: view === state.view, click: () => update({view})})));
  drawButtons("layers", kinds.get(layer.kind).map(other => (
    {text: other.number, pressed: other === layer, click: () => chooseLayer(other)})));
  drawButtons("heads", [
    ...layer.heads.map(head => ({
      text: head.number, hue: head.hue, pressed: shown.includes(head), current: head === state.head,
      click: event => chooseHead(head, event.shiftKey)})),
    {text: "All", pressed: shown.length === layer.heads.length, click: toggleAllHeads}]);
  byId("head-view").hidden = state.view !== "head";
  byId("model-view").hidden = state.view !== "model";
  byId("vertical").textContent = state.view === "head" ? "token" : "layer";
}

// Head view

const MOST_LINES = 600;

function drawTokens() {
  const {layer} = state.head, longest = Math.max(layer.rows.length, layer.keys);
  const rowHeight = Math.max(22, Math.min(40, Math.floor(byId("stage").clientHeight / longest)));
  if (changed("row height", rowHeight)) byId("tokens").style.setProperty("--row", `${rowHeight}px`);
  const {row, key} = focused();
  for (const [id, labels, chosen] of [["queries", layer.rowLabels, row], ["keys", layer.keyLabels, key]]) {
    const column = byId(id);
    if (changed(id, labels.join("\n"))) {
      column.replaceChildren();
      labels.forEach((label, place) => column.append(Object.assign(make("div", "token", label), {place})));
    }
    column.querySelector(".chosen")?.classList.remove("chosen");
    column.children[chosen]?.classList.add("chosen");
  }
  return rowHeight;
}

// Only lines from the queries in sight are drawn, and only the strongest, so the time does not grow with the input.
function drawLines(rowHeight) {
  const {context, height} = pen(byId("lines")), {rows, keys} = state.head;
  const {row, key} = focused(), heads = shownHeads(), scroll = byId("tokens").scrollTop;
  const left = byId("queries").offsetWidth + 4, right = byId("keys").offsetLeft - 4;
  const y = place => (place + 0.5) * rowHeight - scroll;
  const inSight = [Math.floor(scroll / rowHeight), Math.min(rows, Math.ceil((scroll + height) / rowHeight))];
  const toKey = row === undefined && key !== undefined, isOverview = row === undefined && !toKey;
  const fromRows = isOverview ? inSight : toKey ? [0, rows] : [row, row + 1];
  const {links, isCut} = strongest(heads, fromRows, toKey ? [key, key + 1] : [0, keys], MOST_LINES);
  for (const link of links) {
    const from = y(link.row), to = y(link.key), middle = (left + right) / 2;
    context.strokeStyle = context.fillStyle = link.head.hue;
    context.globalAlpha = link.weight ** (isOverview ? 0.8 : 0.5);
    context.lineWidth = 1 + link.weight * (isOverview ? 2.5 : 6);
    context.beginPath();
    context.moveTo(left, from);
    context.bezierCurveTo(middle, from, middle, to, right, to);
    context.stroke();
    if (isOverview) continue;
    // The tokens at the far end get a stripe for each head.
    const stripe = (left - 4) / heads.length, x = (toKey ? 0 : right + 4) + heads.indexOf(link.head) * stripe;
    context.globalAlpha = 0.7 * link.weight ** 0.7;
    context.beginPath();
    context.roundRect(x, (toKey ? from : to) - rowHeight / 2 + 1, stripe, rowHeight - 2, heads.length > 1 ? 2 : 7);
    context.fill();
  }
  byId("note").textContent = isCut ? `The ${links.length} strongest lines are drawn.` : "";
}

// Model view

let unpainted = [], cellSide;
function paintSomeCells() {
  const deadline = performance.now() + 12;
  while (unpainted.length > 0 && performance.now() < deadline) {
    const cell = unpainted.shift();
    cell.head.paint(cell.firstChild, cellSide);
  }
  byId("grid").ariaBusy = unpainted.length > 0;
  if (unpainted.length > 0) setTimeout(paintSomeCells);
}

function drawGrid() {
  const {kind} = state.head.layer, layers = kinds.get(kind), grid = byId("grid"), card = byId("model-view");
  const widest = layers.reduce((a, b) => b.heads.length > a.heads.length ? b : a);
  const side = Math.min((card.offsetWidth - 88) / widest.heads.length, (card.offsetHeight - 54) / layers.length) - 4;
  cellSide = Math.max(32, Math.min(Math.floor(side), 128));
  if (changed("grid", kind, cellSide)) {
    grid.style.gridTemplateColumns = `auto repeat(${widest.heads.length}, ${cellSide}px)`;
    grid.replaceChildren(make("span"), ...widest.heads.map(head => make("span", "caption", `H${head.number}`)));
    for (const layer of layers) {
      grid.appendChild(make("span", "caption", `L${layer.number}`)).style.gridColumn = 1;
      for (const head of layer.heads) {
        const ariaLabel = `Layer ${layer.number}, head ${head.number}: ${head.type}`;
        head.cell = Object.assign(make("button", "cell"), {head, ariaLabel, tabIndex: -1});
        grid.appendChild(head.cell).append(make("canvas"));
      }
    }
    unpainted = [...grid.querySelectorAll(".cell")];
    paintSomeCells();
  }
  Object.assign(grid.querySelector("[aria-current=true]") ?? {}, {ariaCurrent: false, tabIndex: -1});
  Object.assign(state.head.cell, {ariaCurrent: true, tabIndex: 0});
}

// The panel

const picture = document.createElement("canvas");
let matrixBox;  // where the cells lie in the canvas

function drawMatrix() {
  const {context, width, height} = pen(byId("matrix")), {rows, keys, layer} = state.head, {row, key} = focused();
  const longest = Math.max(rows, keys, 1), room = Math.min(width, height);
  const margin = (room - 64) / longest >= 9 ? 64 : 0, cell = (room - margin) / longest;
  const box = matrixBox = margin ? {width: keys * cell, height: rows * cell} : {width: room, height: room};
  Object.assign(box, {x: margin + Math.floor((width - margin - box.width) / 2), y: margin});
  if (changed("picture", state.head, room)) state.head.paint(picture, Math.floor(room));
  context.fillStyle = themed("--well");
  context.fillRect(box.x, box.y, box.width, box.height);
  context.imageSmoothingEnabled = false;
  context.drawImage(picture, box.x, box.y, box.width, box.height);

  const [ink, faint] = [themed("--ink"), themed("--faint")];
  context.strokeStyle = ink;
  if (row !== undefined) context.strokeRect(box.x, box.y + row * box.height / rows, box.width, box.height / rows);
  if (key !== undefined) context.strokeRect(box.x + key * box.width / keys, box.y, box.width / keys, box.height);
  if (!margin) return;
  context.font = `${Math.min(cell, 12)}px ${getComputedStyle(document.body).fontFamily}`;
  context.textBaseline = "middle";
  const write = (labels, chosen, x, y) => labels.forEach((label, place) => {
    context.fillStyle = place === chosen ? ink : faint;
    context.fillText(label, x, y + (place + 0.5) * cell, margin - 6);
  });
  context.textAlign = "right";
  write(layer.rowLabels, row, box.x - 6, box.y);
  context.textAlign = "left";
  context.rotate(-Math.PI / 2);
  write(layer.keyLabels, key, 6 - box.y, box.x);
}

function drawPanel() {
  const {head} = state, {layer} = head, {row, key} = focused(), toKey = row === undefined && key !== undefined;
  document.querySelector("aside").style.setProperty("--hue", head.hue);
  byId("name").textContent = `Layer ${layer.number} · Head ${head.number}`;
  byId("class").textContent = head.type;
  byId("measures").replaceChildren(...Object.entries(head.measures).flatMap(
    ([name, value]) => [make("dt", "", name), make("dd", "", value.toFixed(2))]));

  let question = ["On average, this head looks most at"], weights;
  if (toKey) {
    question = [make("span", "word", layer.keyLabels[key]), "is looked at most by"];
    weights = layer.rows.map((_, from) => head.weight(from, key));
  } else if (row !== undefined) {
    question = [make("span", "word", layer.rowLabels[row]), "looks most at"];
    weights = layer.keyLabels.map((_, to) => head.weight(row, to));
  }
  byId("question").replaceChildren(...question);
  const ranked = (weights ?? head.received).map((weight, place) => ({weight, place}))
    .filter(({weight}) => weight !== 0).sort((a, b) => b.weight - a.weight);
  byId("answers").replaceChildren(...ranked.slice(0, 5).map(({weight, place}) => {
    const item = make("li"), bar = make("span", "bar");
    bar.style.width = `${100 * weight}%`;
    item.append(make("span", "word", (toKey ? layer.rowLabels : layer.keyLabels)[place]),
                make("span", "place", toKey ? layer.rows[place] : place), bar, make("span", "share", percent(weight)));
    return item;
  }));
  drawMatrix();
}

function draw() {
  drawControls();
  if (state.view === "head") drawLines(drawTokens()); else drawGrid();
  drawPanel();
}
)js";

}  // namespace attile::detail
