// Hearing what has changed: from `/events`, and from `/poll` while that does not get through.

import { call, Refusal } from './http.js';

/** @import { Change } from './page.d.ts' */

/** A proxy that buffers the stream never lets its first event out. */
const PATIENCE_MS = 4000;
const POLL_MS = 1000;
const POLLS_BETWEEN_STREAMS = 20;

/**
 * Runs `open` whenever the tab is visible, since a browser allows only six connections to a server over HTTP/1.1.
 * @param {(signal: AbortSignal) => void} open
 * @param {AbortSignal} [until]
 */
export function whileVisible(open, until) {
  let connection = new AbortController();
  const update = () => {
    connection.abort();
    connection = new AbortController();
    if (!document.hidden && !until?.aborted) open(connection.signal);
  };
  document.addEventListener('visibilitychange', update, { signal: until });
  until?.addEventListener('abort', update);
  update();
}

/**
 * @param {number} since The last version that is known.
 * @param {(change: Change) => void} hear
 */
export function followChanges(since, hear) {
  let version = since;
  const take = (/** @type {Change} */ change) => {
    version = change.version;
    hear(change);
  };

  /** Settles when the stream has broken. */
  const stream = (/** @type {AbortSignal} */ signal) =>
    new Promise((resolve) => {
      const source = new EventSource(`/events?since=${version}`);
      const close = () => {
        source.close();
        clearTimeout(timer);
        signal.removeEventListener('abort', close);
        resolve(undefined);
      };
      const timer = setTimeout(close, PATIENCE_MS);
      source.addEventListener('ready', () => clearTimeout(timer));
      source.addEventListener('message', ({ data }) => take(JSON.parse(data)));
      source.addEventListener('error', close);
      signal.addEventListener('abort', close);
    });

  /** Gives whether there is any use in going on. */
  const poll = async (/** @type {AbortSignal} */ signal) => {
    try {
      const { json } = await call('GET', `/poll?since=${version}`);
      if (signal.aborted) return false;
      json.events.forEach(take);
      version = json.version;
      return true;
    } catch (error) {
      if (error instanceof Refusal) return error.code !== 'UNAUTHENTICATED';
      throw error;
    }
  };

  whileVisible(async (signal) => {
    for (let round = 0; !signal.aborted; round++) {
      if (round % POLLS_BETWEEN_STREAMS === 0) await stream(signal);
      else if (!(await poll(signal))) return;
      if (round % POLLS_BETWEEN_STREAMS !== 0) await new Promise((resolve) => setTimeout(resolve, POLL_MS));
    }
  });
}
