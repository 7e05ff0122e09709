//! Lists of which `dispatchd.yaml` holds one part and the database the other.

use dispatchd_domain::{Page, Paging, Result};

const DECLARED: &str = "declared:";
const STORED: &str = "stored:";

/// Pages through `declared`, and then through what `stored` gives. They are not merged, since the
/// database may sort text otherwise than we do.
pub(crate) async fn declared_first<T, F: Future<Output = Result<Page<T>>>>(
    paging: &Paging,
    declared: Vec<(String, T)>,
    stored: impl FnOnce(Paging) -> F,
) -> Result<Page<T>> {
    let marked = |part: &str, key: Option<String>| key.map(|key| format!("{part}{key}"));
    let key = |rest: &str| Some(rest.to_owned()).filter(|key| !key.is_empty());
    let mark = paging.after.as_deref().unwrap_or(DECLARED);

    let (mut items, after) = if let Some(rest) = mark.strip_prefix(DECLARED) {
        let page = Paging { size: paging.size, after: key(rest) }.of(declared);
        if page.next.is_some() {
            return Ok(Page { next: marked(DECLARED, page.next), ..page });
        }
        (page.items, None)
    } else {
        (Vec::new(), key(mark.strip_prefix(STORED).ok_or_else(Paging::foreign_token)?))
    };

    let room = paging.size.saturating_sub(items.len().try_into().unwrap_or(u16::MAX));
    if room == 0 {
        return Ok(Page { items, next: Some(STORED.to_owned()) });
    }
    let page = stored(Paging { size: room, after }).await?;
    items.extend(page.items);
    Ok(Page { items, next: marked(STORED, page.next) })
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn the_pages_hold_each_item_once(
            declared in prop::collection::btree_set("[a-c:]{1,3}", 0..9),
            stored in prop::collection::btree_set("[a-c:]{1,3}", 0..9),
            size in 1_u16..6,
        ) {
            let keyed = |keys: &std::collections::BTreeSet<String>| Vec::from_iter(keys.iter().map(|key| (key.clone(), key.clone())));
            let (mut paging, mut listed) = (Paging { size, after: None }, Vec::new());
            loop {
                let page = declared_first(&paging, keyed(&declared), async |paging| Ok(paging.of(keyed(&stored))));
                let page = page.now_or_never().unwrap().unwrap();
                prop_assert!(page.items.len() <= size.into());
                listed.extend(page.items);
                paging.after = page.next;
                if paging.after.is_none() {
                    break;
                }
            }
            prop_assert_eq!(listed, Vec::from_iter(declared.into_iter().chain(stored)));
        }
    }
}
