// The module for an app's pages. `page.d.ts` says what each export does.

import { call, stateUrl } from './http.js';

/** @import * as Page from '/assets/page.js' */

export { Refusal } from './http.js';

const app = location.pathname.split('/')[2];

// Opened by itself, as by a middle click, a page would have neither its agent nor any news.
if (parent === window) location.replace(location.href.replace(`/apps/${app}/frame/`, `/apps/${app}/pages/`));

export class PendingApproval extends Error {
  /** @param {Page.PendingApproval['approval']} approval */
  constructor(approval) {
    super(`${approval.action} is waiting for approval.`);
    this.approval = approval;
  }
}

/** @type {typeof Page.action} */
export async function action(name, input = {}) {
  const { status, json } = await call(
    'POST',
    `/apps/${app}/actions/${encodeURIComponent(name)}`,
    JSON.stringify(input),
  );
  if (status === 202) throw new PendingApproval(json.approval);
  return json;
}

/** @type {typeof Page.onChange} */
export function onChange(hear) {
  const listener = (/** @type {MessageEvent} */ { source, data: { change } }) => {
    if (source === parent && change && (change.app === app || change.type === 'reset')) hear(change);
  };
  addEventListener('message', listener);
  return () => removeEventListener('message', listener);
}

/**
 * Reads now and after each change that matters. Changes that come during a reading lead to one more.
 * @template T
 * @param {(change: Page.Change) => boolean} matters
 * @param {() => Promise<T>} read
 * @param {(value: T) => void} show
 * @param {(error: unknown) => void} fail
 * @returns {() => void}
 */
function keepFresh(matters, read, show, fail) {
  let [isStale, isReading, isStopped] = [false, false, false];
  const refresh = async () => {
    isStale = true;
    if (isReading) return;
    isReading = true;
    while (isStale && !isStopped) {
      isStale = false;
      await read()
        .then((value) => isStopped || show(value))
        .catch(fail);
    }
    isReading = false;
  };
  const stop = onChange((change) => (change.type === 'reset' || matters(change)) && refresh());
  refresh();
  return () => {
    isStopped = true;
    stop();
  };
}

/** @type {typeof Page.live} */
export function live(name, input, show, fail = reportError) {
  // Only a readOnly action takes GET. Any other would set itself off for ever.
  const fields = Object.entries(input).filter(([, value]) => value !== undefined && value !== null);
  const query = new URLSearchParams(
    fields.map(([field, value]) => [field, typeof value === 'string' ? value : JSON.stringify(value)]),
  );
  const read = async () => (await call('GET', `/apps/${app}/actions/${encodeURIComponent(name)}?${query}`)).json;
  return keepFresh(({ source }) => source === 'action', read, show, fail);
}

/** @type {typeof Page.state} */
export const state = {
  get: async (key) => (await call('GET', stateUrl(app, key))).json,
  set: async (key, value) => {
    await call('PUT', stateUrl(app, key), JSON.stringify(value ?? null));
  },
  watch: (key, show) =>
    keepFresh(
      (change) => change.source === 'app-state' && change.key === key,
      async () => (await call('GET', stateUrl(app, key))).json,
      show,
      reportError,
    ),
};

/** @param {object} message */
const tell = (message) => parent.postMessage(message, location.origin);

/** @type {typeof Page.setNavigation} */
export function setNavigation(details) {
  tell({ navigation: details });
}

/** @type {typeof Page.sendToAgentChat} */
export function sendToAgentChat(chat) {
  const { message, context = '', submit = true } = typeof chat === 'string' ? { message: chat } : chat;
  tell({ chat: { message, context: typeof context === 'string' ? context : JSON.stringify(context), submit } });
}
