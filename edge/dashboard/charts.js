// Charts as SVG. A slot is one place on the x axis: { label, tip, parts: [[series, value]], value, mark }.

import { svg } from "./elements.js";

const [LEFT, RIGHT, TOP, BOTTOM] = [52, 8, 24, 22];
const LETTER_WIDTH = 7;

function ticksUpTo(most) {
  const power = 10 ** Math.floor(Math.log10(most / 4));
  const step = [1, 2, 2.5, 5, 10].map((each) => each * power).find((each) => each * 4 >= most);
  return Array.from({ length: Math.ceil(most / step) + 1 }, (_, index) => index * step);
}

function frame({ title, width, height, slots, format }, most, draw) {
  if (width <= LEFT + RIGHT) return [];
  const ticks = ticksUpTo(most || 1);
  const step = (width - LEFT - RIGHT) / slots.length;
  const x = (index) => LEFT + (index + 0.5) * step;
  const y = (value) => height - BOTTOM - (value / ticks.at(-1)) * (height - TOP - BOTTOM);
  const grid = ticks.flatMap((tick) => [
    svg("line", { class: "grid", x1: LEFT, x2: width - RIGHT, y1: y(tick), y2: y(tick) }),
    svg("text", { x: LEFT - 8, y: y(tick) + 4, "text-anchor": "end" }, format(tick)),
  ]);
  const every = Math.ceil((slots.at(-1).label.length * LETTER_WIDTH + 22) / step);
  const labels = slots.flatMap(({ label }, index) =>
    index % every || x(index) + (label.length * LETTER_WIDTH) / 2 > width
      ? []
      : svg("text", { x: x(index), y: height - 4, "text-anchor": "middle" }, label),
  );
  const tips = slots.map(({ tip }, index) =>
    svg("rect", { class: "slot", x: x(index) - step / 2, y: 0, width: step, height: y(0) }, svg("title", {}, tip)),
  );
  return svg("svg", { width, height, role: "img", "aria-label": title }, grid, labels, draw(x, y, step), tips);
}

const sum = (parts) => parts.reduce((total, [, value]) => total + value, 0);
const tallest = (slots) => Math.max(...slots.map((slot) => sum(slot.parts)));

export function bars(chart) {
  const { slots } = chart;
  return frame(chart, tallest(slots), (x, y, step) => {
    const width = Math.min(step * 0.74, 44);
    const stacks = slots.flatMap(({ parts }, index) =>
      parts.map(([series, value], level) => {
        const top = y(sum(parts.slice(0, level + 1)));
        return svg("rect", { class: series, x: x(index) - width / 2, y: top, width, height: y(0) - y(value) });
      }),
    );
    return [...stacks, ...marks(chart, x, y)];
  });
}

// Every mark gets a dot. Its words go above the bars near it, where they fit.
function marks({ slots, width }, x, y) {
  let freeFrom = 0;
  return slots.flatMap(({ mark, parts }, index) => {
    if (!mark) return [];
    const dot = svg("circle", { class: "lost", cx: x(index), cy: y(sum(parts)) - 7, r: 3.5 });
    const half = (mark.length * LETTER_WIDTH) / 2;
    const middle = Math.min(x(index), width - half);
    if (middle - half < freeFrom) return dot;
    freeFrom = middle + half + 6;
    const below = slots.filter((slot, at) => at === index || Math.abs(x(at) - middle) < half);
    const top = y(tallest(below)) - 14;
    return [dot, svg("text", { class: "lost", x: middle, y: top, "text-anchor": "middle" }, mark)];
  });
}

// For values from 0 to 1. A slot with no value breaks the line.
export function line(chart) {
  const values = chart.slots.map((slot) => slot.value ?? null);
  return frame(chart, 1, (x, y) => {
    const known = [...values.keys()].filter((index) => values[index] !== null);
    const path = known.map((index) => `${known.includes(index - 1) ? "L" : "M"}${x(index)} ${y(values[index])}`);
    const dots = known.map((index) => svg("circle", { class: "read", cx: x(index), cy: y(values[index]), r: 3 }));
    return [svg("path", { class: "trend", d: path.join("") }), ...dots];
  });
}

export function shares(parts) {
  const box = { class: "mix", viewBox: "0 0 100 1", preserveAspectRatio: "none", "aria-hidden": "true" };
  const share = (some) => (100 * sum(some)) / (sum(parts) || 1);
  const pieces = parts.map((part, index) =>
    svg("rect", { class: part[0], x: share(parts.slice(0, index)), width: share([part]), height: 1 }),
  );
  return svg("svg", box, pieces);
}
