// Charts as SVG. Across, they are laid out in percentages, so they fit any width.
// A slot is one place on the x axis: { label, tip, parts: [[series, value]], value, isMiss, isMarked, onclick }.

import { html, svg } from "../dom.js";

const HEIGHT = 216;
const TOP = 20;
const FLOOR = HEIGHT - 24;
const MOST_STEPS = 5;
const MOST_LABELS = 7;
const WIDEST_BAR_PERCENT = 8;

const sum = (parts) => parts.reduce((total, [, value]) => total + value, 0);
const across = (percentage) => `${percentage}%`;

function ticksUpTo(most) {
  const power = 10 ** Math.floor(Math.log10(most / MOST_STEPS));
  const step = [1, 2, 5, 10].map((each) => each * power).find((each) => each * MOST_STEPS >= most);
  return Array.from({ length: Math.ceil(most / step) + 1 }, (_, index) => index * step);
}

function axisLabels(slots, middle) {
  const every = Math.ceil(slots.length / MOST_LABELS);
  return slots.map(({ label }, index) => {
    const isSpare = slots.length > 4 && index % (2 * every); // A narrow chart does without it.
    const attributes = { class: isSpare ? "label spare" : "label", x: across(middle(index)), y: HEIGHT - 4 };
    return index % every === 0 && svg("text", attributes, label);
  });
}

function plot({ title, slots, format }, most, drawSlot) {
  const ticks = ticksUpTo(most || 1);
  const step = 100 / slots.length;
  const middle = (index) => (index + 0.5) * step;
  const y = (value) => FLOOR - (value / ticks.at(-1)) * (FLOOR - TOP);
  const grid = ticks.map((tick) => [
    svg("line", { class: "grid", x1: 0, x2: "100%", y1: y(tick), y2: y(tick) }),
    svg("text", { x: -8, y: y(tick) + 4, "text-anchor": "end" }, format(tick)),
  ]);
  const drawn = slots.map((slot, index) =>
    svg(
      "g",
      { class: `slot ${slot.isMarked ? "marked" : ""} ${slot.onclick ? "opens" : ""}`, onclick: slot.onclick },
      svg("title", {}, slot.tip),
      svg("rect", { class: "band", x: across(index * step), y: 0, width: across(step), height: FLOOR, rx: 4 }),
      drawSlot(slot, { x: middle(index), y, step, next: slots[index + 1] }),
    ),
  );
  const attributes = { width: "100%", height: HEIGHT, role: "img", "aria-label": title };
  return html("div", { class: "chart" }, svg("svg", attributes, grid, axisLabels(slots, middle), drawn));
}

export function bars(chart) {
  const tallest = Math.max(...chart.slots.map((slot) => sum(slot.parts)));
  return plot(chart, tallest, ({ parts, isMiss }, { x, y, step }) => {
    const width = Math.min(step * 0.68, WIDEST_BAR_PERCENT);
    const stack = parts.map(([series, value], level) => {
      const box = { x: across(x - width / 2), y: y(sum(parts.slice(0, level + 1))), height: FLOOR - y(value) };
      return svg("rect", { class: series, width: across(width), ...box });
    });
    return [stack, isMiss && svg("circle", { class: "lost", cx: across(x), cy: y(sum(parts)) - 8, r: 3.5 })];
  });
}

// For values from 0 to 1. A slot with no value breaks the line.
export function line(chart) {
  const isKnown = (slot) => Number.isFinite(slot?.value);
  return plot(chart, 1, (slot, { x, y, step, next }) => {
    if (!isKnown(slot)) return null;
    const onward = isKnown(next) && { x1: across(x), y1: y(slot.value), x2: across(x + step), y2: y(next.value) };
    return [
      onward && svg("line", { class: "trend", ...onward }),
      svg("circle", { class: "read", cx: across(x), cy: y(slot.value), r: 3 }),
    ];
  });
}

// A thin bar of parts, of which `whole` would fill it.
export function meter(parts, whole = sum(parts)) {
  const share = (some) => across(Math.min(100, (100 * sum(some)) / (whole || 1)));
  const pieces = parts.map((part, index) =>
    svg("rect", { class: part[0], x: share(parts.slice(0, index)), width: share([part]), height: "100%" }),
  );
  return svg("svg", { class: "meter", "aria-hidden": "true" }, pieces);
}

export function legend(series) {
  const entries = Object.entries(series).map(([name, words]) => words && html("li", { class: name }, words));
  return html("ul", { class: "legend" }, entries);
}
