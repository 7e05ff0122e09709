// Telling the agent where the person is, and going where it says.

import { call, stateUrl } from './http.js';

/** @import { Change } from './page.d.ts' */

/** What a page with a frame changes. */
export const screen = {
  /** @type {() => object} */
  details: () => ({}),
  /** @type {(path: string) => void} */
  go: (path) => location.assign(path),
};

let written = Promise.resolve();

/**
 * Writes `navigation`, after any write that is under way.
 * @returns {Promise<void>}
 */
export function report() {
  const { app } = document.body.dataset;
  const write = async () => {
    const navigation = {
      path: location.pathname + location.search + location.hash,
      title: document.title,
      ...screen.details(),
    };
    if (app && !document.hidden) await call('PUT', stateUrl(app, 'navigation'), JSON.stringify(navigation));
  };
  written = written.then(write).catch((error) => console.warn('The agent was not told of this page.', error));
  return written;
}

/** @param {Change} change */
export async function obey({ source, type, app, key }) {
  if (source !== 'app-state' || type !== 'change' || key !== 'navigate' || !app) return;
  const { json: order } = await call('GET', stateUrl(app, key));
  if (typeof order?.path !== 'string') return;
  await call('DELETE', stateUrl(app, key));
  const url = new URL(order.path, location.origin);
  if (url.origin === location.origin) screen.go(url.href);
}

/** A deep link leaves its order behind, which a tab that is shown later must not obey too. */
export async function arrive() {
  const { app } = document.body.dataset;
  if (!app) return;
  const here = location.pathname + location.search;
  const { json: order } = await call('GET', stateUrl(app, 'navigate'));
  if (String(order?.path).split('#')[0] === here) await call('DELETE', stateUrl(app, 'navigate'));
}
