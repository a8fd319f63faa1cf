// The diagram: sources, their journals, the apps and the edges, with wires between them.

import { chart } from "../chart.js";
import { h, patch, svg } from "../dom.js";
import { amount, counted } from "../format.js";
import { badge, empty, route } from "../widgets.js";
import { nodeState } from "./nodes.js";

/** @import { Child } from "../dom.js" */
/** @import { Visit } from "../main.js" */
/** @import { Monitor } from "../monitor.js" */
/** @import { App, NodeInfo, Source, Topic } from "../replies.js" */

/** About a second of a busy source, so that messages in flight raise no alarm. */
const NOTABLE_LAG = 1000;

/** @param {Visit} visit */
export function pipeline({ monitor, signal }) {
  const [wires, boxes] = [svg("svg", { class: "wires", "aria-hidden": "true" }), h("div")];
  const rewire = () => patch(wires, ...wiring(boxes));
  const resizing = new ResizeObserver(rewire);
  resizing.observe(boxes);
  signal.addEventListener("abort", () => resizing.disconnect());
  monitor.watch(signal, () => {
    patch(boxes, ...diagram(monitor));
    rewire();
  });
  return h("div", { class: "scroll" }, h("div", { class: "pipeline" }, wires, boxes));
}

/** @param {Monitor} monitor */
function diagram(monitor) {
  const { sources, apps } = monitor.pipeline;
  if (!sources.length && !apps.length) return [empty("The config has no source or app yet.")];
  /** @param {string} [source] */
  const appsOf = (source) => apps.filter((app) => app.formatter?.source === source);
  /**
   * @param {Child[]} upstream
   * @param {App[]} fed
   */
  const lane = (upstream, fed) => {
    const column = h("div", { class: "apps" }, ...fed.map((app) => appBox(monitor, app)));
    return h("div", { class: "lane" }, ...upstream, column);
  };
  const lanes = sources.map((source) => lane(sourceBoxes(monitor, source), appsOf(source.name)));
  if (appsOf().length) {
    const publishers = box("publishers", [h("h3", {}, "Publishers")], "Backends and clients");
    lanes.push(lane([publishers], appsOf()));
  }
  const edges = monitor.nodesOf("edge").map((edge) => edgeBox(monitor, edge));
  const titles = ["Sources", "Journals", "Apps", "Edges"].map((title) => h("span", {}, title));
  return [
    h("div", { class: "stages" }, ...titles),
    h(
      "div",
      { class: "flow" },
      h("div", { class: "lanes" }, ...lanes),
      h("div", { class: "edges" }, ...(edges.length ? edges : [empty("No edge is linked.")])),
    ),
  ];
}

/**
 * @param {string} className
 * @param {Child[]} heading
 * @param {string} note
 * @param {Child} [rate]
 */
function box(className, heading, note, rate) {
  const parts = [h("header", {}, ...heading), rate, h("small", { title: note }, note)];
  return h("article", { class: `box ${className}` }, ...parts);
}

/**
 * @param {Monitor} monitor
 * @param {string} series
 */
function rate(monitor, series) {
  const value = monitor.current(series);
  const parts = [h("strong", {}, amount(value)), chart(monitor.history(series))];
  return h("div", { class: value ? "rate flowing" : "rate" }, ...parts);
}

/** @param {Topic} topic */
function unreadable({ error }) {
  return error !== undefined && badge("Unreadable", "bad");
}

/**
 * @param {Monitor} monitor
 * @param {Source} source
 */
function sourceBoxes(monitor, { name, type, queue, topic }) {
  const { extent, error = "" } = topic;
  const held = extent && `${amount(extent.kept)} kept · ${counted(extent.partitions, "partition")}`;
  return [
    box("source", [h("h3", {}, name)], queue ? `${type} · ${queue}` : type),
    box(
      "journal",
      [h("h3", { title: topic.name }, topic.name), unreadable(topic)],
      held ?? error,
      rate(monitor, `topic ${topic.name}`),
    ),
  ];
}

/**
 * @param {Monitor} monitor
 * @param {App} app
 */
function appBox(monitor, app) {
  const { name, topic, formatter } = app;
  const lag = monitor.lagOf(name);
  const heading = [
    h("h3", {}, h("a", { href: route("tail", { to: `${name}:**` }), title: `Tail ${name}` }, name)),
    app.public && badge("Public"),
    app.presence && badge("Presence"),
    app.on_demand && badge("On demand"),
    Math.max(lag.formatter ?? 0, lag.edge ?? 0) >= NOTABLE_LAG && badge("Behind", "warn"),
    unreadable(topic),
  ];
  const formatting = formatter ? `formatter ${amount(lag.formatter)} · ` : "";
  const note = topic.error ?? `Lag: ${formatting}edges ${amount(lag.edge)}`;
  return box("app", heading, note, rate(monitor, `topic ${topic.name}`));
}

/**
 * @param {Monitor} monitor
 * @param {NodeInfo} edge
 */
function edgeBox(monitor, edge) {
  const heading = [h("h3", { title: edge.id }, edge.id.replace(/^edge@/, "")), nodeState(edge)];
  const note = counted(edge.status?.connections ?? 0, "connection");
  return box("edge", heading, note, rate(monitor, `delivered ${edge.id}`));
}

/**
 * Joins the boxes where they have come to lie. Every edge reads every app, so apps are wired to the
 * edges as a group.
 * @param {Element} boxes
 */
function wiring(boxes) {
  const origin = boxes.getBoundingClientRect();
  /**
   * @param {Element | null} from
   * @param {Element | null} to
   * @param {Element | null} gauge The box whose rate passes through the wire.
   */
  const wire = (from, to, gauge) => {
    if (!from || !to) return null;
    const [start, end] = [from.getBoundingClientRect(), to.getBoundingClientRect()];
    const [x1, x2] = [start.right - origin.left, end.left - origin.left];
    const [y1, y2] = [start, end].map(({ top, height }) => top + height / 2 - origin.top);
    const middle = (x1 + x2) / 2;
    const d = `M${x1},${y1} C${middle},${y1} ${middle},${y2} ${x2},${y2}`;
    return svg("path", { d, class: !!gauge?.querySelector(".flowing") && "flowing" });
  };
  const edges = boxes.querySelector(".edges");
  return [...boxes.querySelectorAll(".lane")].flatMap((lane) => {
    const feeder = lane.querySelector(".journal, .publishers");
    const apps = [...lane.querySelectorAll(".app")];
    return [
      wire(lane.querySelector(".source"), feeder, feeder),
      ...apps.flatMap((app) => [wire(feeder, app, app), wire(app, edges, app)]),
    ];
  });
}
