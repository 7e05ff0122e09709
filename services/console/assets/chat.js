// The chat as a whole page.

import { the } from './dom.js';
import { Panel } from './panel.js';

const panel = new Panel(the(document, '#chat', HTMLElement), (url) => location.assign(url));
// On a phone, the keyboard would cover the thread.
if (matchMedia('(pointer: fine)').matches) panel.composer?.field.focus();
