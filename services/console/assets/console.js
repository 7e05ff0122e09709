// What every page of the console does.

import { followChanges } from './changes.js';
import { fetchPage, replace, the, wordTimes } from './dom.js';
import './extension.js';
import { arrive, obey, report } from './screen.js';

async function refreshApprovals() {
  const list = document.getElementById('approvals');
  const fresh = await fetchPage(list ? location.href : '/approvals');
  the(document, '#waiting', HTMLElement).textContent = the(fresh, '#waiting', HTMLElement).textContent;
  const now = document.getElementById('approvals');
  if (!now) return;
  // A new card goes last, so that none slides under a pointer that is about to approve another.
  const cards = the(fresh, '#approvals', HTMLElement);
  const known = [...now.children].map((card) => card.id);
  if (known.some(Boolean)) cards.append(...[...cards.children].filter((card) => !known.includes(card.id)));
  replace(now, cards);
}

followChanges(Number(document.body.dataset.version), (change) => {
  if (change.source === 'approvals' || change.type === 'reset') refreshApprovals();
  obey(change);
  dispatchEvent(new CustomEvent('dispatchd:change', { detail: change }));
});

// So that a reload does not send a form again.
history.replaceState(null, '');
wordTimes(document);
setInterval(() => wordTimes(document), 30_000);
arrive();
document.addEventListener('visibilitychange', report);
if (!document.querySelector('iframe')) report();

document.addEventListener('submit', (event) => {
  const question = event.submitter?.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});

document.addEventListener('click', async ({ target }) => {
  if (!(target instanceof HTMLElement)) return;
  for (const popup of document.querySelectorAll('.popup[open]')) {
    if (!popup.contains(target)) popup.removeAttribute('open');
  }
  if (!target.dataset.copy) return;
  const field = the(document, `#${target.dataset.copy}`, HTMLInputElement);
  field.select();
  // There is no clipboard over plain HTTP, where the selection must do.
  if (!navigator.clipboard) return;
  await navigator.clipboard.writeText(field.value);
  target.textContent = 'Copied';
});
