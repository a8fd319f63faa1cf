/** @import { Members, Movement, Refused } from "./wire.js" */

/**
 * @typedef {object} Presence
 * @property {number} count How many users are in the channel.
 * @property {ReadonlySet<string>} users Their names, up to 10,000 of them. It is kept up to date.
 * @property {string} [joined] The user whose arrival this event reports.
 * @property {string} [left] The user whose departure this event reports.
 */

const MAX_USERS = 10_000;
const PAGE = 1000;

/** Who is in a channel, pieced together from pages, joins and leaves. */
export class Roster {
  /** @type {Presence | undefined} */
  current;
  /** @type {Set<string>} */
  #users = new Set();
  #ask;
  #announce;

  /**
   * @param {(request: object, onReply: (reply: Members | Refused) => void) => void} ask
   * @param {(presence: Presence) => void} announce
   */
  constructor(ask, announce) {
    this.#ask = ask;
    this.#announce = announce;
  }

  /** @param {Members | Movement} frame */
  receive(frame) {
    if (frame.op === "members") {
      this.#users = new Set();
      this.#addPage(frame);
    } else if (frame.op === "join") {
      this.#add(frame.user);
      this.#update(frame.count, { joined: frame.user });
    } else {
      this.#users.delete(frame.user);
      this.#update(frame.count, { left: frame.user });
    }
  }

  /** @param {Members} page */
  #addPage({ users, count, after }) {
    const list = this.#users;
    for (const user of users) this.#add(user);
    this.#update(count);
    if (after === undefined || list.size >= MAX_USERS) return;
    this.#ask({ op: "members", after, limit: PAGE }, (reply) => {
      if (reply.op === "members" && list === this.#users) this.#addPage(reply);
    });
  }

  /** @param {string} user */
  #add(user) {
    if (this.#users.size < MAX_USERS) this.#users.add(user);
  }

  /**
   * @param {number} count
   * @param {{ joined?: string, left?: string }} [movement]
   */
  #update(count, movement) {
    this.current = { count, users: this.#users };
    this.#announce({ ...this.current, ...movement });
  }
}
