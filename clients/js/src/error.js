export class FanwireError extends Error {
  /**
   * @param {string | number} code One of the protocol's error codes or close codes, or "closed".
   * @param {string} message
   */
  constructor(code, message) {
    super(message);
    this.name = "FanwireError";
    this.code = code;
  }
}

/** @param {import("./wire.js").Refusal} refusal */
export function refused({ code, message }) {
  return new FanwireError(code, message);
}

/**
 * Makes a mistake in the page's own callback an uncaught error, without unwinding the client.
 * @param {unknown} error
 */
export function report(error) {
  queueMicrotask(() => {
    throw error;
  });
}
