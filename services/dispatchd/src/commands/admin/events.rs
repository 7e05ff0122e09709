use dispatchd_control::v1;
use dispatchd_domain::Result;

use super::{
    Api, got,
    jobs::run_state,
    table::{Row, aligned, time},
    tasks,
};
use crate::{
    cli::admin::{Emit, EventFilter, Events, Publish},
    input, output,
    settings::Settings,
};

pub(super) async fn run(settings: &Settings, verb: Events) -> Result<()> {
    match verb {
        Events::List(filter) => Api::with(settings, async |api| list(api, &filter).await).await,
        Events::Show { source, id } => {
            Api::with(settings, async |api| show(api, source, id).await).await
        }
        Events::Emit(mut event) => {
            event.data = event.data.as_deref().map(input::text).transpose()?;
            Api::with(settings, async |api| emit(api, event).await).await
        }
        Events::Publish(mut event) => {
            event.text = event.text.as_deref().map(input::text).transpose()?;
            event.data = event.data.as_deref().map(input::text).transpose()?;
            Api::with(settings, async |api| publish(api, event).await).await
        }
    }
}

async fn list(api: &Api<'_>, filter: &EventFilter) -> Result<()> {
    api.list(filter.limit.count(), async |page_size, page_token| {
        let (source, duplicated) = (filter.source.clone().unwrap_or_default(), filter.duplicated);
        let list = v1::ListEventsRequest {
            organization: api.org(),
            page_size,
            page_token,
            source,
            duplicated,
        };
        got(api.grpc.events().list_events(list).await)
            .map(|page| (page.events, page.next_page_token))
    })
    .await
}

async fn show(api: &Api<'_>, source: String, id: String) -> Result<()> {
    let event = got(api
        .grpc
        .events()
        .get_event(v1::GetEventRequest { organization: api.org(), source, id })
        .await)?;
    if api.settings.json {
        return api.tell(&event, "");
    }
    let more = [("LAST SEEN", time(event.update_time)), ("FORGOTTEN", time(event.expire_time))];
    let fields = v1::Event::HEAD.iter().copied().zip(event.cells()).chain(more);
    aligned(fields.map(|(title, value)| vec![title.to_owned(), value]))
}

async fn publish(api: &Api<'_>, event: Publish) -> Result<()> {
    let publish = v1::PublishEventRequest {
        organization: api.org(),
        app: event.app,
        source: event.source,
        id: event.id,
        text: event.text.unwrap_or_default(),
        data_json: event.data.unwrap_or_default(),
        context_id: event.context_id.unwrap_or_default(),
    };
    let receipt = got(api.grpc.events().publish_event(publish).await)?;
    let task = &receipt.task_id;
    let sentence = match (receipt.duplicate, receipt.mismatch) {
        (false, _) => format!("The event made the task {task}."),
        (true, false) => format!("The event is a duplicate. Its first copy made the task {task}."),
        (true, true) => format!(
            "The event is a duplicate, though its body or app differs. Its first copy made the task {task}."
        ),
    };
    api.tell(&receipt, sentence)?;
    // With no server, nobody else would do the work.
    if api.is_own && !receipt.duplicate {
        tasks::follow(api, receipt.task_id, tasks::until_paused).await?;
    }
    Ok(())
}

async fn emit(api: &Api<'_>, Emit { name, source, id, data }: Emit) -> Result<()> {
    let emit = v1::EmitEventRequest {
        organization: api.org(),
        name,
        source,
        id,
        data_json: data.unwrap_or_default(),
    };
    let receipt = got(api.grpc.events().emit_event(emit).await)?;
    let line = |fired: &v1::Firing| {
        format!("{} is {}, as the run {}.", fired.job, run_state(fired.state()), fired.run_id)
    };
    let sentence = match &receipt.firings[..] {
        _ if receipt.duplicate => "The event is a duplicate, and fired nothing.".to_owned(),
        [] => "No job waits for this event, or has a condition that it meets.".to_owned(),
        firings => Vec::from_iter(firings.iter().map(line)).join("\n"),
    };
    if api.is_own && !receipt.firings.is_empty() {
        output::progress("Only `dispatchd serve` starts the runs that are queued.");
    }
    api.tell(&receipt, sentence)
}

impl Row for v1::Event {
    const PLURAL: &str = "events";
    const HEAD: &[&str] = &["SOURCE", "ID", "APP", "TASK", "FIRST SEEN", "DUPLICATES", "DIFFERING"];

    fn cells(&self) -> Vec<String> {
        let Self { source, id, app, task_id, duplicate_count, mismatch_count, create_time, .. } =
            self.clone();
        vec![
            source,
            id,
            app,
            task_id,
            time(create_time),
            duplicate_count.to_string(),
            mismatch_count.to_string(),
        ]
    }
}
