import { live, sendToAgentChat, setNavigation } from '/assets/page.js';

/** @typedef {{ id: number, item: string, status: string }} Order */

/** @type {Record<string, string>} */
const TONES = { packing: 'wait', shipped: 'good', delivered: 'good' };

/**
 * @param {Order} order
 * @returns {HTMLTableRowElement}
 */
function rowOf({ id, item, status }) {
  const state = Object.assign(document.createElement('span'), {
    className: `state ${TONES[status] ?? ''}`,
    textContent: status,
  });
  const ask = Object.assign(document.createElement('button'), { textContent: 'Ask', ariaLabel: `Ask about ${id}` });
  ask.addEventListener('click', () => {
    setNavigation({ order: id });
    sendToAgentChat(`Where is order ${id}?`);
  });
  const row = document.createElement('tr');
  for (const content of [String(id), item, state, ask]) row.insertCell().append(content);
  return row;
}

live('recent-orders', {}, (/** @type {Order[]} */ orders) => {
  document.querySelector('tbody')?.replaceChildren(...orders.map(rowOf));
});
