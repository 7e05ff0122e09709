//! A server with a bot in front of it, and all the fakes around them.

use rustix::process::Signal;

use super::{
    Engine, FINANCE, Fake, Server, Site,
    platform::{Platform, Transport},
    until,
};

/// Makes a test for each transport that is named, of an `async fn(Transport)`.
macro_rules! on_transports {
    ($($test:ident),* $(,)? => $transports:tt) => {$(on_transports!(@one $test $transports);)*};
    (@one $test:ident [$($name:ident: $transport:ident),*]) => {
        mod $test {$(
            #[tokio::test]
            async fn $name() {
                super::$test($crate::support::platform::Transport::$transport).await;
            }
        )*}
    };
}

pub(crate) struct Stage {
    pub(crate) server: Server,
    pub(crate) bot: Platform,
    pub(crate) fake: Fake,
    pub(crate) site: Site,
}

impl Stage {
    pub(crate) async fn start(transport: Transport) -> Self {
        Self::with(transport, "", "").await
    }

    /// With more keys for the channel, and more for `dispatchd.yaml`.
    pub(crate) async fn with(transport: Transport, channel: &str, config: &str) -> Self {
        let (bot, fake) = (Platform::start(transport), Fake::start());
        Self::open(Self::site(Engine::Embedded, &bot, &fake, (channel, config)).await, bot, fake)
            .await
    }

    /// [`Site::with_refund`], with the bot as its channel.
    pub(crate) async fn site(
        engine: Engine,
        bot: &Platform,
        fake: &Fake,
        (channel, config): (&str, &str),
    ) -> Site {
        let mut site = Site::with_refund(engine, fake).await;
        let channel = bot.settings(&mut site, channel);
        site.configure(
            "openai-compatible",
            "",
            &format!("{FINANCE}\n{config}\nchannels:\n  {channel}"),
        );
        site
    }

    pub(crate) async fn open(site: Site, bot: Platform, fake: Fake) -> Self {
        let server = site.serve().await;
        bot.aim_at(&server);
        Self { server, bot, fake, site }
    }

    pub(crate) async fn kill_and_restart(&mut self) {
        super::signal(&self.server.process, Signal::KILL);
        self.server.process.wait().await.unwrap();
        self.server = self.site.serve().await;
        self.bot.aim_at(&self.server);
    }

    /// Whether all that was sent has been acted on, and all that is owed has gone.
    pub(crate) async fn is_quiet(&self) -> bool {
        let busy = "(SELECT name FROM lane UNION ALL SELECT id FROM conversation WHERE wake_at IS NOT NULL) AS busy";
        self.bot.is_acknowledged() && self.site.count(busy).await == 0
    }

    /// Waits for quiet, and gives the texts that the bot has in a chat.
    pub(crate) async fn settled(&self, chat: &str) -> Vec<String> {
        until("all is quiet", async || self.is_quiet().await).await;
        self.bot.texts(chat)
    }

    /// Waits until this many of the platform's faults have struck.
    pub(crate) async fn struck(&self, count: usize) {
        until("a fault has struck", async || self.bot.world().struck >= count).await;
    }

    pub(crate) async fn cli(&self, line: &str) -> super::Ran {
        self.site.run(&Vec::from_iter(line.split(' '))).await
    }
}
