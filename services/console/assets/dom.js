// Putting what the server has rendered into the page.

import { refusalOf, request } from './http.js';

/**
 * An element that the template always has.
 * @template {Element} T
 * @param {ParentNode} root
 * @param {string} selector
 * @param {new () => T} kind
 * @returns {T}
 */
export function the(root, selector, kind) {
  const found = root.querySelector(selector);
  if (found instanceof kind) return found;
  throw new Error(`The page has no ${selector}.`);
}

/**
 * @param {string} html From our own templates.
 * @returns {Document}
 */
export const parse = (html) => new DOMParser().parseFromString(html, 'text/html');

/**
 * @param {string} url
 * @returns {Promise<Document>}
 */
export async function fetchPage(url) {
  const response = await request(url);
  if (response.redirected) throw new Error('The session has ended. Reload the page to sign in again.');
  if (!response.ok) throw await refusalOf(response);
  return parse(await response.text());
}

/**
 * Keeps what the reader has opened, typed and focused.
 * @param {Element} old
 * @param {Element} fresh
 */
export function replace(old, fresh) {
  const twin = (/** @type {Element} */ element) => fresh.querySelector(`[id="${element.id}"]`);
  for (const details of old.querySelectorAll('details[id][open]')) twin(details)?.setAttribute('open', '');
  const typed = [...old.querySelectorAll('input[id]')];
  const focused = document.activeElement;
  for (const input of typed) twin(input)?.replaceWith(input);
  old.replaceWith(fresh);
  if (focused instanceof HTMLElement && typed.includes(focused)) focused.focus();
  wordTimes(fresh);
}

/** @type {[Intl.RelativeTimeFormatUnit, number, number][]} Each unit, its length, and up to how many it is used for. */
const UNITS = [
  ['minute', 60_000, 60],
  ['hour', 3_600_000, 24],
  ['day', 86_400_000, 7],
];
const relative = new Intl.RelativeTimeFormat('en', { style: 'short' });
const exact = new Intl.DateTimeFormat(undefined, { dateStyle: 'medium', timeStyle: 'medium' });
const day = new Intl.DateTimeFormat(undefined, { dateStyle: 'medium' });

/**
 * Gives each time in the reader's zone: as a distance from now, unless it is among `.dates`.
 * @param {ParentNode} root
 */
export function wordTimes(root) {
  for (const time of root.querySelectorAll('time')) {
    const at = new Date(time.dateTime);
    const ahead = at.getTime() - Date.now();
    const unit = UNITS.find(([, length, most]) => Math.abs(ahead) < length * most);
    time.title = exact.format(at);
    if (time.closest('.dates')) time.textContent = time.title;
    else if (Math.abs(ahead) < 60_000) time.textContent = ahead > 10_000 ? 'in a moment' : 'just now';
    else time.textContent = unit ? relative.format(Math.round(ahead / unit[1]), unit[0]) : day.format(at);
  }
}
