use dispatchd_admin::{Emission, Publication, RememberedEvent};
use dispatchd_store::{EventFilter, Sighting};
use tonic::Request;

use super::{Api, Reply, job::run_state};
use crate::{
    v1::{self, event_service_server::EventService},
    wire::{given, owned, page, paging, time},
};

#[tonic::async_trait]
impl EventService for Api {
    async fn publish_event(
        &self,
        request: Request<v1::PublishEventRequest>,
    ) -> Reply<v1::PublishEventResponse> {
        self.answer(request, |session, event| async move {
            let publication = Publication {
                app: &event.app,
                source: &event.source,
                id: &event.id,
                text: &event.text,
                data_json: &event.data_json,
                context: given(&event.context_id),
            };
            let receipt = session.event_publish(publication).await?;
            Ok(v1::PublishEventResponse {
                task_id: receipt.found.task.id().to_string(),
                duplicate: receipt.sighting != Sighting::First,
                mismatch: receipt.sighting == Sighting::Mismatch,
            })
        })
        .await
    }

    async fn emit_event(
        &self,
        request: Request<v1::EmitEventRequest>,
    ) -> Reply<v1::EmitEventResponse> {
        self.answer(request, |session, event| async move {
            let emission = Emission {
                name: &event.name,
                source: &event.source,
                id: &event.id,
                data_json: &event.data_json,
            };
            let runs = session.event_emit(emission).await?;
            let duplicate = runs.is_none();
            let firings = runs.into_iter().flatten().map(|fired| v1::Firing {
                job: fired.job,
                run_id: fired.run.to_string(),
                state: run_state(fired.state).into(),
            });
            Ok(v1::EmitEventResponse { duplicate, firings: firings.collect() })
        })
        .await
    }

    async fn list_events(
        &self,
        request: Request<v1::ListEventsRequest>,
    ) -> Reply<v1::ListEventsResponse> {
        self.answer(request, |session, list| async move {
            let filter = EventFilter { source: owned(&list.source), duplicated: list.duplicated };
            let listed =
                session.event_list(&filter, &paging(list.page_size, &list.page_token)?).await?;
            let (events, next_page_token) = page(listed, event);
            Ok(v1::ListEventsResponse { events, next_page_token })
        })
        .await
    }

    async fn get_event(&self, request: Request<v1::GetEventRequest>) -> Reply<v1::Event> {
        self.answer(request, |session, get| async move {
            session.event_get(&get.source, &get.id).await.map(event)
        })
        .await
    }
}

fn event(RememberedEvent { record, expires_at }: RememberedEvent) -> v1::Event {
    v1::Event {
        source: record.source,
        id: record.id,
        app: record.app.map(|app| app.to_string()).unwrap_or_default(),
        task_id: record.task.map(|task| task.to_string()).unwrap_or_default(),
        duplicate_count: record.duplicates,
        mismatch_count: record.mismatches,
        create_time: Some(time(record.created_at)),
        update_time: Some(time(record.updated_at)),
        expire_time: Some(time(expires_at)),
    }
}
