import { useCallback, useEffect, useState, useSyncExternalStore } from "react";

/** @import { Fanwire, FanwireError, Filter, Gap, Message, Presence } from "./index.js" */
/** @import { State, SubscribeOptions } from "./index.js" */

/**
 * @typedef {object} Progress
 * @property {boolean} isLoading The first rows, if any, have yet to arrive.
 * @property {FanwireError} [error] Why nothing more will come.
 */

/**
 * @template T
 * @typedef {Progress & { values: ReadonlyMap<string, T> }} MapView
 */

/**
 * @template T
 * @typedef {Progress & { messages: Message<T>[], gap?: Gap, presence?: Presence }} MessagesView
 */

/** @type {MapView<any>} */
const NO_VALUES = { values: new Map(), isLoading: true };
/** @type {MessagesView<any>} */
const NO_MESSAGES = { messages: [], isLoading: true };

/**
 * @param {Fanwire} client
 * @returns {State}
 */
export function useConnectionState(client) {
  const watch = useCallback((/** @type {() => void} */ it) => client.on("state", it), [client]);
  return useSyncExternalStore(
    watch,
    () => client.state,
    () => "idle",
  );
}

/**
 * The latest value of each matching channel.
 * @template [T=any]
 * @param {Fanwire} client
 * @param {string | null | undefined} address Nothing is subscribed to while there is none.
 * @param {{ filter?: Filter }} [options]
 * @returns {MapView<T>}
 */
export function useLiveMap(client, address, options) {
  return useView(client, address, options, NO_VALUES, (address, update) => {
    const map = client.map(address, options);
    map.on("change", () => update());
    map.on("live", () => update({ isLoading: false }));
    map.on("error", (error) => update({ error, isLoading: false }));
    return { read: () => ({ values: new Map(map) }), close: () => map.close() };
  });
}

/**
 * The newest `keep` messages, oldest first, with the latest `gap` and, if asked for, `presence`.
 * @template [T=any]
 * @param {Fanwire} client
 * @param {string | null | undefined} address Nothing is subscribed to while there is none.
 * @param {SubscribeOptions & { keep?: number }} [options] `keep` is 1,000 by default.
 * @returns {MessagesView<T>}
 */
export function useMessages(client, address, options = {}) {
  return useView(client, address, options, NO_MESSAGES, (address, update) => {
    const { keep = 1000, ...wanted } = options;
    /** @type {Message<T>[]} */
    const messages = [];
    const subscription = client.subscribe(address, wanted, (message) => {
      if (messages.push(message) > keep) messages.shift();
      update();
    });
    subscription.on("live", () => update({ isLoading: false }));
    subscription.on("gap", (gap) => update({ gap }));
    subscription.on("presence", (presence) => update({ presence }));
    subscription.on("error", (error) => update({ error, isLoading: false }));
    return {
      read: ({ presence }) => ({
        messages: [...messages],
        presence: presence && { count: presence.count, users: new Set(presence.users) },
      }),
      close: () => subscription.close(),
    };
  });
}

/**
 * Renders at most once an animation frame, however many messages arrive, and so not at all in a
 * hidden tab. Options count as changed only if their JSON has.
 * @template {Progress} View
 * @param {Fanwire} client
 * @param {string | null | undefined} address
 * @param {object | undefined} options
 * @param {View} empty
 * @param {(address: string, update: (change?: Partial<View>) => void) =>
 *   { read(view: View): Partial<View>, close(): void }} open
 * @returns {View}
 */
function useView(client, address, options, empty, open) {
  const key = JSON.stringify([address, options]);
  const [shown, show] = useState({ client, key, view: empty });

  useEffect(() => {
    if (!address) return undefined;
    const view = { ...empty };
    let frame = 0;
    /** @type {ReturnType<typeof open>} */
    let source;
    try {
      source = open(address, (change) => {
        Object.assign(view, change);
        frame ||= requestAnimationFrame(() => {
          frame = 0;
          show({ client, key, view: { ...view, ...source.read(view) } });
        });
      });
    } catch (error) {
      // The edge can stop a client at any time, which is no reason to bring the page down.
      if (client.state !== "closed") throw error;
      show({ client, key, view: { ...empty, error, isLoading: false } });
      return undefined;
    }
    return () => {
      cancelAnimationFrame(frame);
      source.close();
    };
  }, [client, key]);

  return shown.client === client && shown.key === key ? shown.view : empty;
}
