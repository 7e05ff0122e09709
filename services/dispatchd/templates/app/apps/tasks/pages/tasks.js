import { action, live } from '/assets/page.js';

const [form, list] = [document.forms[0], document.querySelector('ul')];
const chosen = new URLSearchParams(location.search).get('task');

/** @param {{ id: string, title: string }} task */
function row({ id, title }) {
  const item = Object.assign(document.createElement('li'), {
    textContent: title,
    ariaCurrent: id === chosen ? 'true' : null,
  });
  const done = Object.assign(document.createElement('button'), { textContent: 'Done', ariaLabel: `Done: ${title}` });
  done.addEventListener('click', () => action('finish-task', { id }));
  item.append(done);
  return item;
}

// It runs again whenever the person or their agent has changed something.
live('list-tasks', {}, (/** @type {{ id: string, title: string }[]} */ tasks) =>
  list?.replaceChildren(...tasks.map(row)),
);

form.addEventListener('submit', async (event) => {
  event.preventDefault();
  await action('add-task', Object.fromEntries(new FormData(form)));
  form.reset();
});
