// What an extension is given, inside its frame. Each call is a message to the page around it.

{
  /**
   * @param {object} question
   * @returns {Promise<any>}
   */
  const ask = (question) => {
    const { port1, port2 } = new MessageChannel();
    parent.postMessage(question, '*', [port2]);
    return new Promise((resolve, reject) => {
      port1.onmessage = ({ data }) => ('error' in data ? reject(new Error(data.error)) : resolve(data.result));
    });
  };

  /** Through JSON, since Alpine's proxies cannot be cloned. */
  const appAction = (/** @type {string} */ action, input = {}) =>
    ask({ action, input: JSON.parse(JSON.stringify(input)) });

  const extensionFetch = async (/** @type {string} */ url, options = {}) => {
    const { status, headers, body } = await ask({ do: 'fetch', request: JSON.stringify({ ...options, url }) });
    return {
      ok: status >= 200 && status < 300,
      status,
      headers: new Headers(headers),
      text: async () => body,
      json: async () => JSON.parse(body),
    };
  };

  /** @typedef {{ scope?: string, limit?: number }} Options */
  const extensionData = {
    /** @type {(collection: string, options?: Options) => Promise<object[]>} */
    list: (collection, options) => ask({ ...options, do: 'list', collection }),
    /** @type {(collection: string, id: string, options?: Options) => Promise<object | null>} */
    get: async (collection, id, options) => (await ask({ ...options, do: 'list', collection, id }))[0] ?? null,
    /** @type {(collection: string, id: string, value: unknown, options?: Options) => Promise<object>} */
    set: (collection, id, value, options) =>
      ask({
        ...options,
        do: 'set',
        collection,
        id,
        data: typeof value === 'string' ? value : JSON.stringify(value ?? null),
      }),
    /** @type {(collection: string, id: string, options?: Options) => Promise<object>} */
    remove: (collection, id, options) => ask({ ...options, do: 'remove', collection, id }),
  };

  const sendToAgentChat = (/** @type {string} */ chat) => parent.postMessage({ chat }, '*');

  Object.assign(window, { appAction, extensionFetch, extensionData, sendToAgentChat });
  const { documentElement: page } = document;
  new ResizeObserver(() => parent.postMessage({ height: page.offsetHeight }, '*')).observe(page);
}
