// The view of a table or a chart in an MCP host. The server has drawn it, so this only puts it in place.

{
  const main = document.querySelector('main');
  let lastId = 1;

  const send = (/** @type {object} */ message) => parent.postMessage({ jsonrpc: '2.0', ...message }, '*');

  const adapt = (/** @type {{ theme?: string }} */ { theme } = {}) => {
    if (theme) document.documentElement.style.colorScheme = theme;
  };

  addEventListener('message', ({ source, data: { id, method, params, result } }) => {
    if (source !== parent) return;
    if (id === 1 && result) {
      adapt(result.hostContext);
      send({ method: 'ui/notifications/initialized' });
      const { documentElement: page } = document;
      new ResizeObserver(() =>
        send({ method: 'ui/notifications/size-changed', params: { height: page.offsetHeight } }),
      ).observe(page);
    } else if (method === 'ui/notifications/host-context-changed') {
      adapt(params);
    } else if (method === 'ui/notifications/tool-result' && main) {
      const drawn = params._meta?.['dispatchd/html'];
      if (drawn) main.innerHTML = drawn;
      else main.textContent = params.content?.[0]?.text ?? '';
    } else if (method && id !== undefined) {
      send({ id, result: {} });
    }
  });

  addEventListener('click', (event) => {
    const link = event.target instanceof Element ? event.target.closest('a') : null;
    if (!link) return;
    event.preventDefault();
    send({ id: ++lastId, method: 'ui/open-link', params: { url: link.href } });
  });

  const appInfo = { name: 'dispatchd', version: '1' };
  send({ id: 1, method: 'ui/initialize', params: { appInfo, appCapabilities: {}, protocolVersion: '2026-01-26' } });
}
