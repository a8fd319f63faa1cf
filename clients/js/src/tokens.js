/** @typedef {() => string | undefined | Promise<string | undefined>} GetToken */

/** Keeps one token for all of a client's requests, so that a reconnect spares the page's backend. */
export class Tokens {
  #token;
  #getToken;

  /**
   * @param {string | undefined} token
   * @param {GetToken | undefined} getToken
   */
  constructor(token, getToken) {
    this.#token = token;
    this.#getToken = getToken;
    this.canRenew = Boolean(getToken);
  }

  async get() {
    return (this.#token ||= await this.#getToken?.());
  }

  /**
   * The next `get` asks for another, unless this one has been replaced already.
   * @param {string | undefined} token
   */
  discard(token) {
    if (this.canRenew && token === this.#token) this.#token = undefined;
  }
}

/**
 * A JWT's `exp`, in Unix milliseconds.
 * @param {string} token
 * @returns {number}
 */
export function expiryMs(token) {
  try {
    const claims = atob(token.split(".")[1].replaceAll("-", "+").replaceAll("_", "/"));
    return JSON.parse(claims).exp * 1000 || Infinity;
  } catch {
    return Infinity;
  }
}
