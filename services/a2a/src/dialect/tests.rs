use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};

use crate::{Asked, Dialect, Form, Method, Operation, RemoteCard, Report, protobuf, rest};

const DIALECTS: [Dialect; 4] =
    [Dialect::Current, Dialect::Legacy, Dialect::LegacyProto, Dialect::Native];
/// The keys that the translations act on, so that random objects get past the first of them.
const KEYS: &str = "message|parts|content|file|data|metadata|data_part_compat|value|status|state|role|id|name|parent|config|\
                    configuration|pushNotificationConfig|authentication|schemes|task|artifacts|history|text|url|skills";

fn any_json() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i32>().prop_map(Value::from),
        "(tasks/)?[aé/]{0,3}".prop_map(Value::from),
    ];
    leaf.prop_recursive(5, 48, 4, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            prop::collection::vec((KEYS, inner), 0..5).prop_map(Value::from_iter),
        ]
    })
}

fn parts() -> impl Strategy<Value = Value> {
    let part = prop_oneof![
        "[aé😀]{1,5}".prop_map(|text| json!({ "text": text })),
        any_json()
            .prop_map(|data| json!({ "data": if data.is_null() { json!({}) } else { data } })),
        Just(json!({ "raw": "AAH/", "filename": "a.png", "mediaType": "image/png" })),
        Just(json!({ "url": "https://example.com/a.png", "mediaType": "image/png" })),
    ];
    prop::collection::vec(part, 1..4).prop_map(Value::from)
}

fn over_grpc(form: Form, side: protobuf::Side, value: Value) -> Value {
    match form.dialect {
        Dialect::Current | Dialect::LegacyProto => {
            protobuf::decode(form, side, &protobuf::encode(form, side, value).unwrap()).unwrap()
        }
        Dialect::Legacy | Dialect::Native => value,
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_message_is_the_same_after_each_dialect(parts in parts(), at_once in any::<bool>()) {
        let message = json!({ "messageId": "m", "contextId": "c", "role": "ROLE_USER", "parts": parts });
        for dialect in DIALECTS {
            let form = Form::new(dialect, Method::Send);
            let sent = form.write_params(json!({ "message": message, "configuration": { "returnImmediately": at_once } }));
            let read = form.read_params(over_grpc(form, protobuf::Side::Request, sent));
            prop_assert_eq!(&read["message"]["parts"], &parts, "{:?}", dialect);
            let Ok(Asked { operation: Operation::Send { submission, wait, .. }, .. }) = Asked::read(form, read) else { panic!("not read") };
            prop_assert_eq!((submission.message.as_str(), submission.context, wait), ("m", "c".parse().ok(), !at_once));
        }
    }

    #[test]
    fn a_task_is_the_same_after_each_dialect(parts in parts(), state in "WORKING|COMPLETED|FAILED|CANCELED|INPUT_REQUIRED") {
        let status = json!({ "state": format!("TASK_STATE_{state}"), "message": { "messageId": "m", "role": "ROLE_AGENT", "parts": parts } });
        let task = json!({ "task": { "id": "t", "contextId": "c", "status": status, "artifacts": [{ "artifactId": "a", "parts": parts }] } });
        let typed = |value| serde_json::from_value::<a2a::SendMessageResponse>(value).unwrap();
        for dialect in DIALECTS {
            let form = Form::new(dialect, Method::Send);
            let sent = over_grpc(form, protobuf::Side::Response, form.write_result(task.clone()).unwrap());
            prop_assert_eq!(typed(form.read_result(sent)), typed(task.clone()), "{:?}", dialect);
        }
    }

    #[test]
    fn nothing_is_read_with_a_panic_or_refused_without_a_cause(value in any_json(), bytes in prop::collection::vec(any::<u8>(), 0..12)) {
        for form in DIALECTS.into_iter().flat_map(|dialect| Method::all().map(move |method| Form::new(dialect, method))) {
            let causes = [
                Asked::read(form, form.read_params(value.clone())).err().map(|refusal| refusal.cause),
                Report::read(form.method, form.read_result(value.clone())).err(),
                protobuf::decode(form, protobuf::Side::Request, &bytes).err(),
                RemoteCard::read(&value).err(),
            ];
            prop_assert!(causes.into_iter().flatten().all(|cause| !cause.message.is_empty()));
        }
    }

    #[test]
    fn a_task_id_survives_a_path(id in "[aé/:%?# ]{1,8}", tenant in prop::option::of("tasks|v1|[aé]{1,3}"), is_legacy in any::<bool>()) {
        let dialect = if is_legacy { Dialect::LegacyProto } else { Dialect::Current };
        for method in [Method::Get, Method::Cancel, Method::Subscribe] {
            let (form, tenant) = (Form::new(dialect, method), tenant.clone().filter(|_| !is_legacy));
            let call = rest::write(form, json!({ "id": id, "tenant": tenant })).unwrap();
            let read = rest::read(Some(dialect.version()), call.verb, &call.path, "", call.body.as_deref().unwrap_or_default()).unwrap();
            let (Operation::Get { task, .. } | Operation::Cancel(task) | Operation::Subscribe(task)) = read.operation else { panic!("not read") };
            prop_assert_eq!((read.form, task.as_str(), read.tenant), (form, id.as_str(), tenant));
        }
    }

    #[test]
    fn snake_case_names_are_read_and_data_keeps_its_own(key in "[a-zé_]{1,12}") {
        let data = json!([{ "data": { key: { "in_ner": 1 } } }]);
        let read = Form::new(Dialect::Current, Method::Send).read_params(json!({ "message": { "message_id": "m", "parts": data } }));
        prop_assert_eq!(read, json!({ "message": { "messageId": "m", "parts": data } }));
    }
}
