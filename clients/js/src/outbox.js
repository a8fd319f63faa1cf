import { backoffMs } from "./backoff.js";
import { FanwireError, refused } from "./error.js";

/** @import { Connection } from "./connection.js" */
/** @import { Ok, Refused } from "./wire.js" */

/** @typedef {{ p: number, o: number }} Placement */

/**
 * @typedef {object} Publication
 * @property {object} request
 * @property {(outcome: { placement: Placement } | { error: unknown }) => void} settle
 * @property {number} failures
 * @property {number} [timer]
 */

const MAX_WAITING = 1000;

/**
 * Publishes that the log has not confirmed. Each is retried with its id, so it is delivered once.
 * A channel has one in flight at a time: otherwise a retry would land behind its successors.
 */
export class Outbox {
  /** @type {Map<string, Publication[]>} */
  #queues = new Map();
  #waiting = 0;
  #connection;

  /** @param {Connection} connection */
  constructor(connection) {
    this.#connection = connection;
  }

  /**
   * @param {string} to
   * @param {unknown} payload
   * @param {string} [id]
   * @param {AbortSignal} [signal]
   * @returns {Promise<Placement>}
   */
  publish(to, payload, id = randomId(), signal) {
    return new Promise((resolve, reject) => {
      signal?.throwIfAborted();
      if (this.#waiting >= MAX_WAITING) {
        throw new FanwireError("too_many", `${MAX_WAITING} publishes are waiting already`);
      }
      const request = { op: "publish", to, id, ...encode(payload) };
      const queue = this.#queues.get(to) ?? [];
      const abort = () => publication.settle({ error: signal?.reason });
      /** @type {Publication} */
      const publication = {
        request,
        failures: 0,
        settle: (outcome) => {
          signal?.removeEventListener("abort", abort);
          this.#remove(to, queue, publication);
          if ("error" in outcome) reject(outcome.error);
          else resolve(outcome.placement);
        },
      };
      signal?.addEventListener("abort", abort);
      this.#queues.set(to, queue);
      this.#waiting++;
      if (queue.push(publication) === 1) this.#sendFirst(queue);
    });
  }

  /** For a new socket. */
  resend() {
    for (const queue of this.#queues.values()) this.#sendFirst(queue);
  }

  /** @param {FanwireError} error */
  fail(error) {
    for (const publication of [...this.#queues.values()].flat()) publication.settle({ error });
  }

  /** @param {Publication[]} queue */
  #sendFirst(queue) {
    const [publication] = queue;
    clearTimeout(publication.timer);
    if (!this.#connection.isOpen) return;
    this.#connection.request(publication.request, (/** @type {Ok | Refused} */ reply) => {
      if (queue[0] !== publication) return;
      if (reply.op === "ok") publication.settle({ placement: { p: reply.p, o: reply.o } });
      else if (!reply.retry) publication.settle({ error: refused(reply) });
      else {
        const delayMs = backoffMs(publication.failures++);
        publication.timer = setTimeout(() => this.#sendFirst(queue), delayMs);
      }
    });
  }

  /**
   * @param {string} to
   * @param {Publication[]} queue
   * @param {Publication} publication
   */
  #remove(to, queue, publication) {
    const at = queue.indexOf(publication);
    clearTimeout(publication.timer);
    queue.splice(at, 1);
    this.#waiting--;
    if (!queue.length) this.#queues.delete(to);
    else if (at === 0) this.#sendFirst(queue);
  }
}

/**
 * Copies the payload, since a retry counts as the same message only if it has the same bytes.
 * @param {unknown} payload
 */
function encode(payload) {
  if (payload instanceof Uint8Array) {
    return { b64: btoa(Array.from(payload, (byte) => String.fromCharCode(byte)).join("")) };
  }
  const json = JSON.stringify(payload);
  if (json === undefined) throw new TypeError("a payload is a JSON value or a Uint8Array");
  return { data: JSON.parse(json) };
}

/** `crypto.randomUUID` is missing from pages that are served over plain HTTP. */
function randomId() {
  return crypto.getRandomValues(new Uint32Array(4)).join("-");
}
