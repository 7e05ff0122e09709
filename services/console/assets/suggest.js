// Completing `@agent` and `/skill` in a message.

const MOST_SHOWN = 8;

/**
 * @param {HTMLTextAreaElement} field
 * @param {HTMLElement} list
 */
export function suggest(field, list) {
  const options = [...list.querySelectorAll('div')];
  /** @type {HTMLElement[]} */
  let shown = [];
  let chosen = 0;

  /** A skill counts only at the start of a message. */
  const word = () => field.value.slice(0, field.selectionStart).match(/^\/\S*$|(?<=^|\s)@\S*$/)?.[0] ?? '';

  const draw = () => {
    list.hidden = shown.length === 0;
    for (const option of options) {
      option.hidden = !shown.includes(option);
      option.ariaSelected = String(option === shown[chosen]);
    }
    if (list.hidden) field.removeAttribute('aria-activedescendant');
    else field.setAttribute('aria-activedescendant', shown[chosen].id);
  };

  const offer = (/** @type {string} */ typed) => {
    const fits = (text = '') => text[0] === typed[0] && text !== typed && text.includes(typed.slice(1));
    shown = options.filter((option) => fits(option.dataset.text)).slice(0, MOST_SHOWN);
    chosen = 0;
    draw();
  };

  const take = (/** @type {HTMLElement} */ option) => {
    field.setRangeText(`${option.dataset.text} `, field.selectionStart - word().length, field.selectionStart, 'end');
    field.dispatchEvent(new Event('input'));
  };

  // They may have begun before this module had come.
  if (document.activeElement === field) offer(word().toLowerCase());
  field.addEventListener('input', () => offer(word().toLowerCase()));
  field.addEventListener('blur', () => offer(''));
  field.addEventListener('keydown', (event) => {
    if (list.hidden || event.isComposing) return;
    if (event.key === 'Enter' || event.key === 'Tab') take(shown[chosen]);
    else if (event.key === 'Escape') offer('');
    else if (event.key === 'ArrowDown') chosen = (chosen + 1) % shown.length;
    else if (event.key === 'ArrowUp') chosen = (chosen + shown.length - 1) % shown.length;
    else return;
    event.preventDefault();
    draw();
  });
  for (const option of options) {
    // Before the field loses its focus.
    option.addEventListener('mousedown', (event) => {
      event.preventDefault();
      take(option);
    });
  }
}
