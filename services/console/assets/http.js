// Calling the server.

/** What the server has refused, with its code and its sentence. */
export class Refusal extends Error {
  /**
   * @param {string} code
   * @param {string} message
   */
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

/**
 * @param {string} method
 * @param {string} url
 * @param {BodyInit} [body]
 * @returns {Promise<{ status: number, json: any }>}
 */
export async function call(method, url, body) {
  const response = await fetch(url, { method, body, headers: { accept: 'application/json' } }).catch(() => {
    throw new Refusal('UNREACHABLE', 'The server cannot be reached. Try again in a moment.');
  });
  // A proxy's error page is not JSON.
  const json = await response.json().catch(() => undefined);
  if (!response.ok || json === undefined) {
    throw new Refusal(
      json?.error?.code ?? 'UNREACHABLE',
      json?.error?.message ?? `The server answered ${response.status}.`,
    );
  }
  return { status: response.status, json };
}

/**
 * @param {string} app
 * @param {string} key
 * @returns {string}
 */
export const stateUrl = (app, key) => `/apps/${app}/state/${encodeURIComponent(key)}`;
