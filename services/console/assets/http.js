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

/** A browser sends its cookie by itself. The chat in another site's page has none. */
export const credential = {
  /** @type {() => Promise<Record<string, string>>} */
  headers: async () => ({}),
};

/**
 * @param {string} url
 * @param {RequestInit & { headers?: Record<string, string> }} [options]
 * @returns {Promise<Response>}
 */
export async function request(url, options = {}) {
  const headers = { ...(await credential.headers()), ...options.headers };
  return fetch(url, { ...options, headers }).catch(() => {
    throw new Refusal('UNREACHABLE', 'The server cannot be reached. Try again in a moment.');
  });
}

/**
 * @param {Response} response One that has failed.
 * @returns {Promise<Refusal>}
 */
export async function refusalOf(response) {
  // A proxy's error page is not JSON.
  const error = (await response.json().catch(() => undefined))?.error;
  return new Refusal(error?.code ?? 'UNREACHABLE', error?.message ?? `The server answered ${response.status}.`);
}

/**
 * @param {string} method
 * @param {string} url
 * @param {BodyInit} [body]
 * @param {Record<string, string>} [headers]
 * @returns {Promise<{ status: number, json: any }>}
 */
export async function call(method, url, body, headers) {
  const response = await request(url, { method, body, headers: { accept: 'application/json', ...headers } });
  const json = response.ok ? await response.json().catch(() => undefined) : undefined;
  if (json === undefined) throw await refusalOf(response);
  return { status: response.status, json };
}

/**
 * @param {string} app
 * @param {string} key
 * @returns {string}
 */
export const stateUrl = (app, key) => `/apps/${app}/state/${encodeURIComponent(key)}`;
