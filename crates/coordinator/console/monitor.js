// Polls the coordinator, and turns its counters into rates with a few minutes of history.

/** @import { Api } from "./api.js" */
/** @import { NodeInfo, Nodes, Pipeline } from "./replies.js" */
/** @typedef {{ atMs: number, value: number }} Point */

const POLL_MS = 1000;
const HISTORY_MS = 5 * 60_000;
/** Nodes report about once a second, so a rate over less would flicker. */
const RATE_WINDOW_MS = 3500;

/** Fires `update` after each poll, whether it succeeded or not. */
export class Monitor extends EventTarget {
  /** @type {Pipeline} */
  pipeline;
  /** @type {NodeInfo[]} The coordinator that answered comes first. */
  nodes = [];
  /** @type {unknown} Why the last poll failed. */
  failure;
  /** @type {Map<string, Point[]>} */
  #series = new Map();

  /** @param {Api} api */
  static async open(api) {
    return new Monitor(...(await read(api)));
  }

  /**
   * @param {Pipeline} pipeline
   * @param {Nodes} nodes
   */
  constructor(pipeline, nodes) {
    super();
    this.pipeline = pipeline;
    this.#take(pipeline, nodes);
  }

  /**
   * @param {Api} api
   * @param {AbortSignal} signal
   */
  async poll(api, signal) {
    for (;;) {
      await new Promise((resolve) => setTimeout(resolve, POLL_MS));
      if (signal.aborted) return;
      try {
        this.#take(...(await read(api)));
        this.failure = undefined;
      } catch (error) {
        this.failure = error;
      }
      this.dispatchEvent(new Event("update"));
    }
  }

  /**
   * Calls `draw` now, and after each poll until `signal`.
   * @param {AbortSignal} signal
   * @param {() => void} draw
   */
  watch(signal, draw) {
    this.addEventListener("update", draw, { signal });
    draw();
  }

  /**
   * The rates are `topic NAME`, `read NODE` and `delivered NODE`. The totals are `journalled`,
   * `delivered`, `connections` and `lag`.
   * @param {string} name
   */
  history(name) {
    return this.#series.get(name) ?? [];
  }

  /**
   * Unknown until there are two readings, and whenever the last poll gave none.
   * @param {string} name
   */
  current(name) {
    const last = this.history(name).at(-1);
    return last?.atMs === this.pipeline.at_ms ? last.value : undefined;
  }

  /** @param {NodeInfo["role"]} role */
  nodesOf(role) {
    return this.nodes.filter((node) => node.role === role);
  }

  /**
   * Ingests share an app's journal between them, while every edge reads all of its topic.
   * @param {string} app
   */
  lagOf(app) {
    /** @param {NodeInfo["role"]} role */
    const lags = (role) =>
      this.nodesOf(role).flatMap(({ status }) =>
        status && Object.hasOwn(status.lag, app) ? status.lag[app] : [],
      );
    const [formatters, edges] = [lags("ingest"), lags("edge")];
    return { formatter: sum(formatters), edge: edges.length ? Math.max(...edges) : undefined };
  }

  /**
   * @param {Pipeline} pipeline
   * @param {Nodes} reply
   */
  #take(pipeline, { coordinator, nodes }) {
    this.pipeline = pipeline;
    this.nodes = [coordinator, ...nodes];
    const { at_ms: now, sources, apps, dead_letters } = pipeline;
    for (const topic of new Map(
      [...sources, ...apps, { topic: dead_letters }].map(({ topic }) => [topic.name, topic]),
    ).values()) {
      if (topic.extent) this.#count(`topic ${topic.name}`, now, topic.extent.written);
    }
    for (const { id, status, status_age_ms } of nodes) {
      if (!status) continue;
      this.#count(`read ${id}`, now - status_age_ms, status.messages_read);
      this.#count(`delivered ${id}`, now - status_age_ms, status.deliveries);
    }
    const edges = this.nodesOf("edge");
    const lags = apps.flatMap(({ name }) => Object.values(this.lagOf(name)));
    const journalled = sources.map(({ topic }) => this.current(`topic ${topic.name}`));
    this.#note("journalled", now, sources.length ? sum(journalled) : 0);
    this.#note("delivered", now, sum(edges.map(({ id }) => this.current(`delivered ${id}`))));
    this.#note("connections", now, sum(edges.map(({ status }) => status?.connections)));
    this.#note("lag", now, sum(lags));
    for (const [name, points] of this.#series) {
      while (points.length && points[0].atMs < now - HISTORY_MS) points.shift();
      if (!points.length) this.#series.delete(name);
    }
  }

  /**
   * @param {string} name
   * @param {number} atMs
   * @param {number} total
   */
  #count(name, atMs, total) {
    const counter = `count of ${name}`;
    // A count falls when its node restarts or its topic is made again.
    if (total < (this.history(counter).at(-1)?.value ?? 0)) this.#series.delete(counter);
    const earlier = this.history(counter);
    const base = earlier.findLast((point) => point.atMs <= atMs - RATE_WINDOW_MS) ?? earlier.at(0);
    if (base && atMs - base.atMs >= POLL_MS / 2) {
      this.#note(name, this.pipeline.at_ms, ((total - base.value) * 1000) / (atMs - base.atMs));
    }
    this.#note(counter, atMs, total);
  }

  /**
   * @param {string} name
   * @param {number} atMs
   * @param {number | undefined} value
   */
  #note(name, atMs, value) {
    if (value !== undefined) this.#series.set(name, [...this.history(name), { atMs, value }]);
  }
}

/**
 * @param {Api} api
 * @returns {Promise<[Pipeline, Nodes]>}
 */
function read(api) {
  return Promise.all([api.get("console/pipeline"), api.get("nodes")]);
}

/**
 * Of those that are known, if any is.
 * @param {(number | undefined)[]} values
 */
export function sum(values) {
  const known = values.filter((value) => value !== undefined);
  return known.length ? known.reduce((total, value) => total + value) : undefined;
}
