// The first part of the viewer's script: the weights, and what is worked out from them.
#pragma once

namespace attile::detail {

inline constexpr const char* page_weights_script = R"js(
const data = JSON.parse(document.getElementById("data").textContent);
const GROUP = 24, WHOLE = 254, NOT_A_NUMBER = 255;  // as in packed_weights.hpp
const HUES = ["#5b7cfa", "#f58b3c", "#22b58a", "#ef5b7b", "#a378f2", "#d9a514",
              "#27aede", "#e06fd0", "#7fb53a", "#f0654a", "#16b8b8", "#8d94c9"];

const weightOf = code => code === NOT_A_NUMBER ? NaN : (code / WHOLE) ** 2;
const percent = weight => Number.isNaN(weight) ? "NaN" : `${Number((100 * weight).toPrecision(2))}%`;

function unpack(text, count) {
  const codes = new Uint8Array(Math.ceil(count / GROUP) * GROUP);
  for (let first = 0, at = 0; first < count; first += GROUP) {
    const width = text.charCodeAt(at++) - 63;
    for (let i = 0, bits = 0, held = 0; i < GROUP && width > 0; ++i, bits >>= width, held -= width) {
      for (; held < width; held += 6) bits |= text.charCodeAt(at++) - 63 << held;
      codes[first + i] = bits & (1 << width) - 1;
    }
  }
  return codes.subarray(0, count);
}

// One head's [rows, keys]. It is unpacked when first needed, so the page opens before most heads are.
class Head {
  #packed; #codes; #received;

  constructor(layer, profile, packed) {
    Object.assign(this, profile, {layer, rows: layer.rows.length, keys: layer.keys});
    this.hue = HUES[this.number % HUES.length];
    this.#packed = packed;
  }

  get codes() { return this.#codes ??= unpack(this.#packed.textContent, this.rows * this.keys); }
  weight(row, key) { return weightOf(this.codes[row * this.keys + key]); }

  // Each key's mean weight.
  get received() {
    if (this.#received) return this.#received;
    const {codes, rows, keys} = this, squares = new Float64Array(keys);
    for (let row = 0, at = 0; row < rows; ++row) {
      for (let key = 0; key < keys; ++key, ++at) squares[key] += codes[at] === NOT_A_NUMBER ? 0 : codes[at] ** 2;
    }
    return this.#received = Array.from(squares, sum => sum / WHOLE ** 2 / Math.max(rows, 1));
  }

  // Paints at most `side` pixels each way, each the largest weight under it, in shades up to the head's largest.
  paint(canvas, side) {
    const {codes, rows, keys} = this;
    const width = canvas.width = Math.max(Math.min(keys, side), 1);
    const height = canvas.height = Math.max(Math.min(rows, side), 1);
    const peaks = new Uint8Array(width * height);
    const columnOf = Int32Array.from({length: keys}, (_, key) => key * width / keys);
    for (let row = 0, at = 0; row < rows; ++row) {
      const line = Math.floor(row * height / rows) * width;
      for (let key = 0; key < keys; ++key, ++at) {
        if (codes[at] > peaks[line + columnOf[key]]) peaks[line + columnOf[key]] = codes[at];
      }
    }
    const top = peaks.reduce((most, code) => code > most && code !== NOT_A_NUMBER ? code : most, 1);
    const [red, green, blue] = [1, 3, 5].map(at => parseInt(this.hue.substr(at, 2), 16));
    const shades = new Uint8ClampedArray(4 * 256);
    for (let code = 0; code <= top; ++code) shades.set([red, green, blue, 255 * (code / top) ** 1.2], 4 * code);
    shades.set([128, 128, 128, 255], 4 * NOT_A_NUMBER);
    const image = new ImageData(width, height);
    const pixels = new Uint32Array(image.data.buffer), shadeOf = new Uint32Array(shades.buffer);
    for (let i = 0; i < peaks.length; ++i) pixels[i] = shadeOf[peaks[i]];
    canvas.getContext("2d").putImageData(image, 0, 0);
    return canvas;
  }
}

// The `most` largest weights of some heads within ranges of rows and keys, the weakest first.
function strongest(heads, [top, bottom], [left, right], most) {
  const counts = new Int32Array(256), links = [];
  for (const {codes, keys} of heads) {
    for (let row = top; row < bottom; ++row) {
      for (let at = row * keys + left; at < row * keys + right; ++at) ++counts[codes[at]];
    }
  }
  let least = WHOLE, room = most;  // for those of exactly the least code
  while (least > 1 && counts[least] < room) room -= counts[least--];
  const isCut = counts[least] > room || counts.subarray(1, least).some(count => count > 0);
  const share = room / counts[least];
  let credit = 0;  // spreads the ties over all the rows and heads
  for (const head of heads) {
    const {codes, keys} = head;
    for (let row = top; row < bottom; ++row) {
      for (let key = left; key < right; ++key) {
        const code = codes[row * keys + key];
        if (code < least || code === NOT_A_NUMBER || (code === least && (credit += share) < 1)) continue;
        if (code === least) credit -= 1;
        links.push({head, row, key, weight: weightOf(code)});
      }
    }
  }
  return {links: links.sort((a, b) => a.weight - b.weight), isCut};
}

// The layers of each kind of attention, with their heads and the labels of their rows and keys.
const kinds = new Map();
const packedHeads = document.querySelectorAll("script.weights")[Symbol.iterator]();
for (const layer of data.layers) {
  const label = (tokens, at) => tokens[at] ?? String(at);
  layer.heads = layer.heads.map(profile => new Head(layer, profile, packedHeads.next().value));
  layer.rowLabels = layer.rows.map(row => label(layer.kind === "self" ? data.tokens : data.target, row));
  const keyTokens = layer.kind === "decoder" ? data.target : data.tokens;
  layer.keyLabels = Array.from({length: layer.keys}, (_, key) => label(keyTokens, key));
  kinds.set(layer.kind, [...kinds.get(layer.kind) ?? [], layer]);
}
)js";

}  // namespace attile::detail
