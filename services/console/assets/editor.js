// The editor of a resource, which does not let typed text get lost.

import { the } from './dom.js';

const UNSAVED = 'dispatchd:unsaved';

const editor = the(document, '#editor', HTMLFormElement);
const text = the(editor, 'textarea', HTMLTextAreaElement);
const base = the(editor, '[name=base]', HTMLInputElement);
let isSending = false;

// A save that has ended on another page, as after the session's end, has left no notice here.
const unsaved = JSON.parse(sessionStorage.getItem(UNSAVED) ?? 'null');
sessionStorage.removeItem(UNSAVED);
if (unsaved?.search === location.search && !document.querySelector('.notice')) {
  text.value = unsaved.text;
  base.value = unsaved.base;
}

editor.addEventListener('submit', () => {
  isSending = true;
  sessionStorage.setItem(UNSAVED, JSON.stringify({ search: location.search, text: text.value, base: base.value }));
});

addEventListener('beforeunload', (event) => {
  if (!isSending && text.value !== text.defaultValue) event.preventDefault();
});

editor.addEventListener('keydown', (event) => {
  if (event.key !== 's' || !(event.metaKey || event.ctrlKey)) return;
  event.preventDefault();
  the(editor, '[value=save]', HTMLButtonElement).click();
});
