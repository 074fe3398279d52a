// The zooming timeline and memory map of report.html. page.py describes the data.
"use strict";
const $ = (id) => document.getElementById(id);
const data = JSON.parse($("data").textContent);
const LEFT = 110, RIGHT = 12, AXIS = 22, LANE = 24, MEMORY = 150, GAP = 14;
const COLOURS = ["#0072B2", "#E69F00", "#009E73", "#CC79A7", "#D55E00", "#56B4E9", "#7B52AB", "#8C564B"];
let core, memories, from = 0, to = data.end, width = 1;

const xOf = (ns) => LEFT + ((ns - from) / (to - from)) * width;
const nsOf = (x) => from + ((x - LEFT) / width) * (to - from);
const micro = (ns) => `${(ns / 1000).toFixed(3)} µs`;

function selectCore(index) {
  core = data.cores[index];
  memories = findMemories();
  draw();
}

// For each memory of the core: its buffers, when each is used, and when it holds a live value.
function findMemories() {
  const found = new Map(), colours = new Map();
  for (const lane of core.lanes) {
    lane.use.forEach((use, i) => {
      const [op, ...addresses] = data.uses[use];
      data.ops[op].operands.forEach(({ name, space, unit, bytes, fills }, k) => {
        const title = `${unit ?? lane.unit} ${space}`, address = addresses[k];
        if (!found.has(title)) found.set(title, { title, space, size: 1, buffers: new Map() });
        if (!colours.has(name)) colours.set(name, COLOURS[colours.size % COLOURS.length]);
        const memory = found.get(title), key = `${address} ${bytes}`;
        if (!memory.buffers.has(key)) memory.buffers.set(key, { address, bytes, uses: [], lives: [] });
        const start = lane.start[i], end = start + lane.length[i];
        memory.buffers.get(key).uses.push({ start, end, fills, name, colour: colours.get(name) });
        memory.size = Math.max(memory.size, address + bytes);
      });
    });
  }
  for (const memory of found.values()) {
    for (const { uses, lives } of memory.buffers.values()) {
      uses.sort((a, b) => a.start - b.start || a.fills - b.fills);
      for (const use of uses) {
        if (use.fills || !lives.length) lives.push({ ...use });
        else lives.at(-1).end = Math.max(lives.at(-1).end, use.end);
      }
    }
  }
  return [...found.values()];
}

function prepare(canvas, height) {
  const scale = window.devicePixelRatio;
  canvas.style.height = `${height}px`;
  canvas.width = canvas.clientWidth * scale;
  canvas.height = height * scale;
  width = Math.max(canvas.clientWidth - LEFT - RIGHT, 1);
  const pen = canvas.getContext("2d");
  pen.scale(scale, scale);
  pen.font = "12px system-ui, sans-serif";
  pen.textBaseline = "middle";
  const power = 10 ** Math.floor(Math.log10((to - from) / 5));
  const step = power * [1, 2, 5, 10].find((k) => (to - from) / (power * k) <= 10);
  for (let n = Math.ceil(from / step); n * step <= to; n++) {
    write(pen, `${+((n * step) / 1000).toFixed(5)} µs`, xOf(n * step) + 3, 9, "left", "#666");
    pen.fillRect(xOf(n * step), 2, 1, AXIS - 6);
  }
  return pen;
}

function write(pen, text, x, y, align, colour) {
  pen.textAlign = align;
  pen.fillStyle = colour;
  pen.fillText(text, x, y);
}

// Gives the visible left and right edge.
function box(pen, start, end, y, height, colour) {
  const left = Math.max(xOf(start), LEFT), right = Math.min(xOf(end), LEFT + width);
  pen.fillStyle = colour;
  if (right > left) pen.fillRect(left, y, right - left - (right - left > 4 ? 1 : 0), height);
  return [left, right];
}

function label(pen, text, [left, right], y, colour) {
  if (right - left > 20 && pen.measureText(text).width + 8 < right - left) write(pen, text, left + 4, y, "left", colour);
}

// Calls paint(i) for the wide visible items. Gives each pixel's share of the thin ones.
function sweep(count, startOf, endOf, paint) {
  let shares = null;
  for (let i = 0; i < count && startOf(i) < to; i++) {
    const left = xOf(startOf(i)) - LEFT, right = xOf(endOf(i)) - LEFT;
    if (right < 0) continue;
    if (right - left >= 2) { paint(i); continue; }
    shares ??= new Float32Array(Math.ceil(width));
    for (let x = Math.floor(left); x < right; x++) shares[x] += Math.min(x + 1, right) - Math.max(x, left);
  }
  return shares ?? [];
}

function drawTimeline() {
  const pen = prepare($("timeline"), AXIS + core.lanes.length * LANE), height = LANE - 4;
  core.lanes.forEach((lane, row) => {
    const y = AXIS + row * LANE, endOf = (i) => lane.start[i] + lane.length[i];
    write(pen, `${lane.unit} ${lane.name}`, LEFT - 8, y + height / 2, "right", "#222");
    box(pen, from, to, y, height, "#F2F2F2");
    const shares = sweep(lane.start.length, (i) => lane.start[i], endOf, (i) => {
      const edges = box(pen, lane.start[i], endOf(i), y, height, lane.colour);
      label(pen, data.ops[data.uses[lane.use[i]][0]].name, edges, y + height / 2, "#fff");
    });
    pen.fillStyle = lane.colour;
    shares.forEach((share, x) => pen.fillRect(LEFT + x, y + height, 1, -height * Math.min(share, 1)));
    const column = data.end / lane.shares.length;
    lane.shares.forEach((share, i) => {
      const left = Math.max(Math.floor(xOf(Math.max(i * column, core.until))), LEFT);
      const right = Math.min(Math.floor(xOf((i + 1) * column)), LEFT + width);
      if (right > left) pen.fillRect(left, y + height, right - left, -height * share);
    });
  });
}

function placeOf(memory, row, buffer) {
  const height = Math.max((buffer.bytes / memory.size) * MEMORY, 1);
  return [AXIS + row * (MEMORY + GAP) + MEMORY * (1 - buffer.address / memory.size) - height, height];
}

function drawMemory() {
  const pen = prepare($("memory"), AXIS + memories.length * (MEMORY + GAP));
  memories.forEach((memory, row) => {
    const top = AXIS + row * (MEMORY + GAP);
    write(pen, memory.title, LEFT - 8, top + MEMORY / 2, "right", "#222");
    write(pen, `${+(memory.size / 1024).toFixed(1)} KiB`, LEFT - 8, top + 6, "right", "#666");
    write(pen, `of ${data.capacity[memory.space] / 1024} KiB`, LEFT - 8, top + 21, "right", "#666");
    write(pen, "0", LEFT - 8, top + MEMORY - 6, "right", "#666");
    box(pen, from, to, top, MEMORY, "#F2F2F2");
    for (const buffer of memory.buffers.values()) {
      const [y, full] = placeOf(memory, row, buffer), height = full - (full > 4 ? 1 : 0);
      for (const [spans, alpha] of [[buffer.lives, 0.3], [buffer.uses, 0.75]]) {
        pen.globalAlpha = alpha;
        const shares = sweep(spans.length, (i) => spans[i].start, (i) => spans[i].end, (i) =>
          box(pen, spans[i].start, spans[i].end, y, height, spans[i].colour));
        pen.fillStyle = spans[0].colour;
        shares.forEach((share, x) => {
          pen.globalAlpha = alpha * Math.min(share, 1);
          if (share) pen.fillRect(LEFT + x, y, 1, height);
        });
      }
      pen.globalAlpha = 1;
      for (const { name, start, end } of height >= 11 ? buffer.lives : []) {
        label(pen, name, [Math.max(xOf(start), LEFT), Math.min(xOf(end), LEFT + width)], y + height / 2, "#111");
      }
    }
  });
}

function draw() {
  drawTimeline();
  drawMemory();
  const cut = core.until === null ? "" : ` Single ops are kept up to ${micro(core.until)}; after that, busy shares.`;
  $("span").textContent = `Showing ${micro(from)} to ${micro(to)}.${cut}`;
}

function show(start, span) {
  span = Math.min(Math.max(span, 10), data.end);
  from = Math.min(Math.max(start, 0), data.end - span);
  to = from + span;
  draw();
}

function zoom(factor, at = Math.min((from + to) / 2, Math.max(from, (core.until ?? Infinity) / 2))) {
  show(at - (at - from) * factor, (to - from) * factor);
}

function describeBar(ns, y) {
  const lane = core.lanes[Math.floor((y - AXIS) / LANE)];
  const i = lane ? lane.start.findIndex((start, k) => start <= ns && ns <= start + lane.length[k]) : -1;
  if (i < 0) return "";
  return `${data.ops[data.uses[lane.use[i]][0]].text}\n${micro(lane.length[i])} from ${micro(lane.start[i])}`;
}

function describeBuffer(ns, y) {
  const row = Math.floor((y - AXIS) / (MEMORY + GAP));
  for (const buffer of memories[row]?.buffers.values() ?? []) {
    const [top, height] = placeOf(memories[row], row, buffer);
    const life = top <= y && y <= top + height && buffer.lives.find((l) => l.start <= ns && ns <= l.end);
    if (life) return `${life.name}: ${buffer.bytes} bytes at ${buffer.address}\nlive ${micro(life.start)} to ${micro(life.end)}`;
  }
  return "";
}

for (const [canvas, describe] of [[$("timeline"), describeBar], [$("memory"), describeBuffer]]) {
  const tip = $("tip");
  canvas.addEventListener("wheel", (event) => {
    event.preventDefault();
    zoom(Math.exp(event.deltaY / 300), nsOf(event.offsetX));
  }, { passive: false });
  canvas.addEventListener("pointermove", (event) => {
    if (event.buttons) show(from - (event.movementX / width) * (to - from), to - from);
    tip.textContent = event.buttons ? "" : describe(nsOf(event.offsetX), event.offsetY);
    tip.hidden = !tip.textContent;
    tip.style.left = `${Math.min(event.clientX + 12, window.innerWidth - tip.offsetWidth - 20)}px`;
    tip.style.top = `${event.clientY + 14}px`;
  });
  canvas.addEventListener("pointerleave", () => (tip.hidden = true));
}
data.cores.forEach(({ slot }, i) => $("core").add(new Option(`core ${slot}${i ? "" : " (ends last)"}`, i)));
$("core").addEventListener("change", () => selectCore($("core").value));
$("in").addEventListener("click", () => zoom(1 / 3));
$("out").addEventListener("click", () => zoom(3));
$("all").addEventListener("click", () => show(0, data.end));
window.addEventListener("resize", draw);
selectCore(0);
