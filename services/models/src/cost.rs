use dispatchd_domain::Usage;
use dispatchd_workspace::{Provider, Remote};

/// What `usage` costs at the model's price, in US dollars.
pub(crate) fn usd(model: &Remote, usage: &Usage) -> f64 {
    let Some(price) = model.price else { return 0.0 };
    // Anthropic's cache prices are fixed multiples. The others' vary by model, so none is assumed.
    let (read, write) =
        if model.provider == Provider::Anthropic { (0.1, 1.25) } else { (1.0, 1.0) };
    let fresh = usage.input.saturating_sub(usage.cache_read).saturating_sub(usage.cache_write);
    let lines = [
        (fresh, price.input),
        (usage.cache_read, price.cache_read.unwrap_or(price.input * read)),
        (usage.cache_write, price.cache_write.unwrap_or(price.input * write)),
        (usage.output, price.output),
    ];
    lines.iter().map(|(tokens, price)| *tokens as f64 * price).sum::<f64>() / 1e6
}
