// Cursors are never changed in place, so one that a page has been given stays true.

/**
 * A place in an app's log. It is plain JSON, so it can be stored and used after a reload.
 * @typedef {{ epoch: string, next: Record<string, number> }} Cursor
 */

/**
 * @param {Cursor} cursor
 * @param {number} partition
 * @param {number} offset
 * @returns {Cursor}
 */
export function past({ epoch, next }, partition, offset) {
  return { epoch, next: { ...next, [partition]: offset + 1 } };
}

/**
 * Whether `cursor` has come at least as far as `other`, on every partition.
 * @param {Cursor | undefined} cursor
 * @param {Cursor | undefined} other
 */
export function covers(cursor, other) {
  if (!cursor || cursor.epoch !== other?.epoch) return false;
  return Object.entries(other.next).every(([p, next]) => (cursor.next[p] ?? 0) >= next);
}

/**
 * The further of the two on each partition. A new epoch replaces the old.
 * @param {Cursor | undefined} old
 * @param {Cursor} cursor
 * @returns {Cursor}
 */
export function furthest(old, cursor) {
  if (old?.epoch !== cursor.epoch) return cursor;
  const next = { ...old.next };
  for (const p in cursor.next) next[p] = Math.max(next[p] ?? 0, cursor.next[p]);
  return { epoch: cursor.epoch, next };
}
