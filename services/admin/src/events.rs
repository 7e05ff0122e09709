use dispatchd_agents::{Happening, Listeners, Receipt, RunReceipt};
use dispatchd_domain::{
    Code, EventSource, MAX_NESTING, Page, Paging, Part, Result, Timestamp, abridge, check_label,
    nests_too_deep,
};
use dispatchd_store::{EventFilter, EventRecord};
use serde_json::{Value, json};

use crate::{Session, session::Need};

pub struct Publication<'a> {
    pub app: &'a str,
    pub source: &'a str,
    pub id: &'a str,
    pub text: &'a str,
    pub data_json: &'a str,
    pub context: Option<&'a str>,
}

pub struct Emission<'a> {
    pub name: &'a str,
    pub source: &'a str,
    pub id: &'a str,
    pub data_json: &'a str,
}

pub struct RememberedEvent {
    pub record: EventRecord,
    pub expires_at: Timestamp,
}

impl Session {
    /// A source is shared by the whole organization, so not every member may use up its ids.
    pub async fn event_publish(&self, event: Publication<'_>) -> Result<Receipt> {
        self.permit(Need::Publisher, "event.publish", event.app).await?;
        self.check_size(event.text.len() + event.data_json.len())?;
        check_label("an event's id", event.id)?;
        let source = EventSource::published(event.source)?;
        let request = self.request(event.app, event.id.parse()?, event.context, parts(&event)?)?;
        self.parts().agents.submit(&self.caller.member, request, source).await
    }

    /// Gives `None` for a duplicate.
    pub async fn event_emit(&self, event: Emission<'_>) -> Result<Option<Vec<RunReceipt>>> {
        let audit = self.permit(Need::Publisher, "event.emit", event.name).await?;
        self.check_size(event.data_json.len())?;
        let happening = Happening {
            org: self.org(),
            source: EventSource::published(event.source)?,
            id: event.id,
            name: event.name,
            data: &data(event.data_json)?.unwrap_or_else(|| json!({})),
            listeners: Listeners::Subject(&self.principal().subject),
        };
        let runs = self.parts().agents.emit(happening).await?;
        // The runs are not the caller's, so nothing else says who set them going.
        if runs.as_ref().is_some_and(|runs| !runs.is_empty()) {
            self.store()
                .audit_append(vec![audit.with("source", event.source).with("id", event.id)])
                .await?;
        }
        Ok(runs)
    }

    pub async fn event_list(
        &self,
        filter: &EventFilter,
        paging: &Paging,
    ) -> Result<Page<RememberedEvent>> {
        self.permit(Need::Admin, "event.list", "").await?;
        let page =
            self.store().event_list(self.org(), filter, self.remembered_since(), paging).await?;
        Ok(page.map(|record| self.remembered(record)))
    }

    pub async fn event_get(&self, source: &str, id: &str) -> Result<RememberedEvent> {
        self.permit(Need::Admin, "event.get", source).await?;
        let record =
            self.store().event_get(self.org(), source, id, self.remembered_since()).await?;
        record.map(|record| self.remembered(record)).ok_or_else(|| {
            Code::NotFound.because(format!(
                "No event {:?} from {:?} has come within limits.dedupFor.",
                abridge(id, 80),
                abridge(source, 80)
            ))
        })
    }

    fn remembered_since(&self) -> Timestamp {
        Timestamp::now().minus(self.workspace().limits.dedup_for)
    }

    fn remembered(&self, record: EventRecord) -> RememberedEvent {
        RememberedEvent {
            expires_at: record.created_at.plus(self.workspace().limits.dedup_for),
            record,
        }
    }
}

fn parts(event: &Publication<'_>) -> Result<Vec<Part>> {
    let text = (!event.text.trim().is_empty()).then(|| Part::Text(event.text.to_owned()));
    match Vec::from_iter(text.into_iter().chain(data(event.data_json)?.map(Part::Data))) {
        none if none.is_empty() => Err(Code::InvalidInput.because("An event needs text or data.")),
        parts => Ok(parts),
    }
}

fn data(json: &str) -> Result<Option<Value>> {
    let invalid = |cause: String| Code::InvalidInput.because(cause);
    let json = json.trim_start_matches('\u{feff}').trim();
    if json.is_empty() {
        return Ok(None);
    }
    let data = serde_json::from_str(json)
        .map_err(|error| invalid(format!("The event's data is not JSON: {error}.")))?;
    if nests_too_deep(&data) {
        return Err(invalid(format!(
            "The event's data is nested more than {MAX_NESTING} levels deep."
        )));
    }
    Ok(Some(data))
}
