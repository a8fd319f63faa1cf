const FIRST_MS = 500;
const LONGEST_MS = 15_000;

/**
 * Anywhere below a doubling ceiling, so that the clients of a failed edge do not return together.
 * @param {number} failures How many there were before this one.
 */
export function backoffMs(failures) {
  return Math.random() * Math.min(LONGEST_MS, FIRST_MS * 2 ** failures);
}
