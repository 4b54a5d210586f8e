use serde_json::{Value, json};

use super::{pieces::MAX_PIECE_BYTES, *};
use crate::{
    event::{RunRequest, Started},
    settings::Settings,
};

const NEW_IDS_PER_STEP: usize = 20_000;

/// In the stored format, which no later version may stop reading.
fn entry(event: Value) -> Entry {
    serde_json::from_value(json!({"at_ms": 1, "active_ms": 1, "event": event})).unwrap()
}

fn request(model: &str, raw_content: bool) -> RunRequest {
    let mut settings = Settings::default();
    settings.model.name = model.to_owned();
    settings.raw_content = raw_content;
    RunRequest {
        settings,
        ..RunRequest::default()
    }
}

/// The prompt's ids count from zero, and the completion is the one id after them.
fn reply(step: usize) -> Entry {
    let shared = step * NEW_IDS_PER_STEP;
    let last = shared + NEW_IDS_PER_STEP - 1;
    let prompt: Vec<_> = (shared..last).collect();
    let answer = json!({
        "model": "m",
        "parts": [{"text": "as written"}],
        "usage": {"prompt": last, "completion": 1, "cached": 0, "cache_write": 0, "cost": null},
        "tokens": {"shared": shared, "prompt": prompt, "completion": [last], "logprobs": [-0.5]},
    });
    let commands = json!([{"keystrokes": "true\n", "duration": 1.0}]);
    let parsed =
        json!({"analysis": "", "plan": "Go.", "commands": commands, "task_complete": false});
    entry(json!({"replied": {
        "asked": "openai/m",
        "answer": answer,
        "took_ms": 1,
        "parsed": parsed,
        "verdict": "allow",
    }}))
}

/// A run with a decision in each step, and a compaction after the second.
fn journal(steps: usize) -> Vec<Entry> {
    let mut started = json!(Started::default());
    started["order"] = json!(request("openai/m", false));
    let mut entries = vec![
        entry(json!({"started": started})),
        entry(json!({"told": {"text": "Do it.", "is_instruction": false}})),
    ];
    for step in 0..steps {
        entries.push(reply(step));
        entries.push(entry(json!({"decided": {"approved": true, "by": "me"}})));
        entries.push(entry(json!({"observed": {"text": "one\ntwo"}})));
        if step == 1 {
            let usage = json!({"prompt": 1, "completion": 1, "cached": 0, "cache_write": 0});
            entries.push(entry(
                json!({"compacted": {"summary": "So far.", "steps": 1, "usage": usage}}),
            ));
        }
    }
    entries
}

fn files(entries: &[Entry], format: Format) -> Vec<(String, Vec<u8>)> {
    let mut export =
        Export::new("run", entries.to_vec(), format, None, &Default::default()).unwrap();
    let mut files: Vec<(String, Vec<u8>)> = Vec::new();
    while let Some(piece) = export.next_piece().unwrap() {
        assert!(piece.data.len() <= MAX_PIECE_BYTES);
        match files.last_mut() {
            Some((name, text)) if *name == piece.file_name => text.extend_from_slice(&piece.data),
            _ => files.push((piece.file_name, piece.data.into())),
        }
    }
    files
}

/// Brings `file` up to date with `new_entries`, and returns how many bytes that took.
fn update(file: &mut Vec<u8>, versions: &mut Versions, new_entries: &[Entry]) -> usize {
    versions.begin(new_entries);
    let mut piece = versions.next_piece().unwrap();
    let kept_bytes = piece.kept_bytes as usize;
    assert!(kept_bytes <= file.len());
    file.truncate(kept_bytes);
    loop {
        assert_eq!(piece.kept_bytes as usize, kept_bytes);
        file.extend_from_slice(&piece.data);
        if piece.is_last {
            return file.len() - kept_bytes;
        }
        piece = versions.next_piece().unwrap();
    }
}

#[test]
fn every_version_is_the_export_of_the_entries_so_far() {
    let mut entries = journal(3);
    entries.push(entry(json!({"resumed": request("openai/other", false)})));
    entries.push(entry(json!({"resumed": request("openai/other", true)})));
    entries.push(reply(3));
    for (is_incremental, entries_per_version) in [(true, 1), (true, 4), (false, 5)] {
        let mut versions = Versions::new("run", is_incremental);
        let mut file = Vec::new();
        let mut seen = 0;
        for new_entries in entries.chunks(entries_per_version) {
            let sent_bytes = update(&mut file, &mut versions, new_entries);
            seen += new_entries.len();
            assert!(
                file == files(&entries[..seen], Format::Atif)[0].1,
                "after {seen} entries"
            );
            assert!(is_incremental || sent_bytes == file.len());
            serde_json::from_slice::<serde::de::IgnoredAny>(&file).unwrap();
        }
    }
}

#[test]
fn an_increment_holds_no_settled_step() {
    let entries = journal(5);
    let (observed, earlier) = entries.split_last().unwrap();
    let mut versions = Versions::new("run", true);
    let mut file = Vec::new();
    update(&mut file, &mut versions, earlier);
    let sent_bytes = update(&mut file, &mut versions, std::slice::from_ref(observed));
    let sent = str::from_utf8(&file[file.len() - sent_bytes..]).unwrap();
    assert_eq!(sent.matches("\"step_id\"").count(), 1);
    assert!(sent.lines().count() < 100, "a list of ids takes one line");
}

#[test]
fn each_linear_file_has_whole_prompts() {
    let files = files(&journal(4), Format::Linear);
    assert_eq!(files.len(), 2);
    let mut replies = 0;
    for (_, text) in files {
        let document: Value = serde_json::from_slice(&text).unwrap();
        let steps = document["steps"].as_array().unwrap();
        for metrics in steps.iter().filter_map(|step| step.get("metrics")) {
            replies += 1;
            let expected: Vec<_> = (0..replies * NEW_IDS_PER_STEP - 1).collect();
            assert!(
                metrics["prompt_token_ids"] == json!(expected),
                "reply {replies}"
            );
        }
    }
    assert_eq!(replies, 4);
}
