// The box in which a message is written.

import { the } from './dom.js';
import { suggest } from './suggest.js';

export class Composer {
  /** @type {File[]} */
  #files = [];
  /** What a page has given to go with the next message. */
  about = '';
  #sent = 0;

  /** @param {HTMLFormElement} form */
  constructor(form) {
    this.form = form;
    this.field = the(form, 'textarea', HTMLTextAreaElement);
    const { field } = this;
    field.value ||= sessionStorage.getItem(form.action) ?? '';
    field.addEventListener('input', () => sessionStorage.setItem(form.action, field.value));
    suggest(field, the(form, '#suggestions', HTMLElement));
    field.addEventListener('keydown', (event) => {
      // A phone's keyboard has no other way to begin a line.
      const sends = event.key === 'Enter' && !event.shiftKey && !matchMedia('(pointer: coarse)').matches;
      if (!sends || event.isComposing || event.defaultPrevented) return;
      event.preventDefault();
      form.requestSubmit();
    });

    const picker = the(form, '[type=file]', HTMLInputElement);
    picker.addEventListener('change', () => {
      this.#attach([...this.#files, ...(picker.files ?? [])]);
      picker.value = '';
    });
    const receive = (/** @type {Event} */ event, /** @type {DataTransfer | null} */ data) => {
      if (!data?.files.length) return;
      event.preventDefault();
      this.#attach([...this.#files, ...data.files]);
    };
    // A spreadsheet's cells come as text and as a picture of it.
    field.addEventListener(
      'paste',
      (event) => event.clipboardData?.types.includes('text/plain') || receive(event, event.clipboardData),
    );
    form.addEventListener('dragover', (event) => event.preventDefault());
    form.addEventListener('drop', (event) => receive(event, event.dataTransfer));
  }

  /**
   * Hands what is in the box to `post`, and empties the box if that succeeds.
   * @template T
   * @param {(body: FormData) => Promise<T>} post
   * @returns {Promise<T | undefined>}
   */
  async send(post) {
    const [text, button] = [this.field.value, the(this.form, '.send', HTMLButtonElement)];
    if (button.disabled || (!text.trim() && this.#files.length === 0)) return undefined;
    const most = Number(this.form.dataset.mostBytes);
    if (this.#files.reduce((bytes, file) => bytes + file.size, text.length) > most) {
      throw new Error(`A message with its files may be ${(most / 2 ** 20).toPrecision(3)} MiB (limits.requestBytes).`);
    }
    const body = new FormData(this.form);
    // The same message has the same id if it is sent again after a failure, and so is answered once.
    body.set('message', `${body.get('message')}.${this.#sent}.${digest(text + this.#files.map((file) => file.name))}`);
    body.set('about', this.about);
    for (const file of this.#files) body.append('files', file);
    button.disabled = true;
    try {
      const answer = await post(body);
      this.#sent++;
      this.about = '';
      this.#attach([]);
      this.write(this.field.value.replace(text, ''));
      return answer;
    } finally {
      button.disabled = false;
    }
  }

  /** @param {string} text */
  write(text) {
    this.field.value = text;
    this.field.dispatchEvent(new Event('input'));
  }

  /** @param {File[]} files */
  #attach(files) {
    this.#files = files;
    const chip = (/** @type {File} */ file) => {
      const button = Object.assign(document.createElement('button'), {
        type: 'button',
        className: 'chip',
        textContent: `${file.name} ×`,
        ariaLabel: `Remove ${file.name}`,
      });
      button.addEventListener('click', () => this.#attach(files.filter((other) => other !== file)));
      return button;
    };
    the(this.form, '.chips', HTMLElement).replaceChildren(...files.map(chip));
  }
}

/**
 * @param {string} text
 * @returns {number}
 */
const digest = (text) =>
  [...text].reduce((sum, letter) => (Math.imul(sum, 31) + (letter.codePointAt(0) ?? 0)) >>> 0, 0);
