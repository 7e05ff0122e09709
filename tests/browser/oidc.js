// Signing in at a real OpenID Connect provider, which runs here.

const assert = require('node:assert/strict');
const { createServer } = require('node:http');
const { perform, sees } = require('./stage.js');

// The provider's notices must not pass for cues.
console.info = console.error;

const groups = { 'ben@example.com': ['finance', 'staff'] };

async function provide(listener, issuer, server) {
  const { default: Provider } = await import(require.resolve('oidc-provider'));
  const provider = new Provider(issuer, {
    clients: [
      {
        client_id: 'dispatchd',
        client_secret: 'a secret: with/odd+signs',
        redirect_uris: [`${server}/auth/oidc/callback`],
      },
    ],
    claims: { email: ['email', 'email_verified'], groups: ['groups'] },
    pkce: { required: () => true },
    features: { devInteractions: { enabled: false } },
    findAccount: (_, email) => ({
      accountId: email,
      claims: () => ({
        sub: email,
        email,
        email_verified: !email.startsWith('unverified'),
        groups: groups[email] ?? [],
      }),
    }),
  });
  // Its own sign-in page loads a font from elsewhere.
  listener.on('request', async (request, response) => {
    const url = new URL(request.url, issuer);
    if (!url.pathname.startsWith('/interaction/')) return provider.callback()(request, response);
    const accountId = url.searchParams.get('email');
    if (!accountId)
      return response
        .setHeader('content-type', 'text/html')
        .end('<link rel=icon href=data:,><form><input name=email></form>');
    const grant = new provider.Grant({ accountId, clientId: 'dispatchd' });
    grant.addOIDCScope((await provider.interactionDetails(request, response)).params.scope);
    await provider.interactionFinished(request, response, {
      login: { accountId },
      consent: { grantId: await grant.save() },
    });
  });
}

perform(async (stage) => {
  const listener = createServer();
  await new Promise((resolve) => listener.listen(0, '127.0.0.1', resolve));
  const issuer = `http://127.0.0.1:${listener.address().port}`;
  const server = await stage.cue(issuer);
  await provide(listener, issuer, server);

  const signIn = async (email, path) => {
    const page = await stage.window(server + path);
    assert.equal(await page.getByLabel('Password').count(), 0);
    await page.getByRole('link', { name: 'Continue with Acme ID' }).click();
    await page.locator('[name=email]').fill(email);
    await page.keyboard.press('Enter');
    await page.waitForURL(`${server}/**`);
    return page;
  };
  await stage.inspect(await stage.window(server), 'sign-in-oidc');
  const ben = await signIn('ben@example.com', '/chat/books?from=mail');
  assert.equal(ben.url(), `${server}/chat/books?from=mail`);
  await sees(ben, 'Ask Books');

  groups['ben@example.com'] = ['staff'];
  await stage.expecting(403, async () =>
    sees(await signIn('ben@example.com', '/chat/books'), 'may not use the app books'),
  );
  await stage.expecting(403, async () =>
    sees(await signIn('unverified@example.com', '/'), 'has not verified your email'),
  );
  await stage.expecting(403, async () => sees(await signIn('eve@elsewhere.example', '/'), 'is not a member here'));
});
