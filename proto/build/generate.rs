//! Compiles the protos, with no `protoc`, and makes each field of `RunSettings` a flag and a variable.

use std::{env, error::Error, fs, path::PathBuf};

use prost::Message;
use prost_types::{
    FieldDescriptorProto,
    field_descriptor_proto::{Label, Type},
};

/// The heading in `--help` for the fields from each number on.
const HEADINGS: [(i32, &str); 7] = [
    (70, "Workspace"),
    (60, "Output"),
    (40, "Terminal"),
    (30, "Safety"),
    (26, "Model"),
    (20, "Budgets"),
    (1, "Model"),
];

pub fn generate() -> Result<(), Box<dyn Error>> {
    let files = protox::compile(
        ["deckhand/v1/agent.proto", "deckhand/v1/executor.proto"],
        ["."],
    )?;
    let out = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out.join("descriptors.bin"), files.encode_to_vec())?;

    let mut builder = tonic_prost_build::configure()
        .bytes(".")
        .btree_map(".")
        .message_attribute(".deckhand.v1.RunSettings", "#[derive(clap::Args)]")
        .message_attribute(
            ".deckhand.v1.RunSettings",
            "#[command(about = None, long_about = None)]",
        );
    let messages = files.file.iter().flat_map(|file| &file.message_type);
    let settings = messages.filter(|message| message.name() == "RunSettings");
    for field in settings.flat_map(|message| &message.field) {
        let path = format!(".deckhand.v1.RunSettings.{}", field.name());
        builder = builder.field_attribute(path, flag(field));
    }
    builder.compile_fds(files)?;

    // clap tells an optional or repeated flag by the bare name of its type.
    let code = fs::read_to_string(out.join("deckhand.v1.rs"))?;
    let code = code
        .replace("::core::option::Option<", "Option<")
        .replace("::prost::alloc::vec::Vec<", "Vec<");
    Ok(fs::write(out.join("deckhand.v1.rs"), code)?)
}

/// The clap attribute that makes a field a flag.
fn flag(field: &FieldDescriptorProto) -> String {
    let seconds = field.name().strip_suffix("_seconds");
    let name = seconds.unwrap_or(field.name());
    let value = match (name, field.r#type()) {
        _ if seconds.is_some() => {
            r#"value_name = "TIME", value_parser = crate::flags::seconds"#.to_owned()
        }
        ("prompt_template" | "policy", _) => {
            r#"value_name = "FILE", value_parser = crate::flags::text_file"#.to_owned()
        }
        (_, Type::Enum) => {
            let enumeration = field.type_name().rsplit('.').next().unwrap_or_default();
            format!("value_parser = crate::flags::choice({enumeration}::as_str_name)")
        }
        (_, Type::Bool) => {
            "num_args = 0..=1, require_equals = true, default_missing_value = \"true\", \
             value_name = \"BOOL\", value_parser = clap::builder::BoolishValueParser::new(), \
             hide_possible_values = true"
                .to_owned()
        }
        (_, Type::Uint32 | Type::Uint64 | Type::Double) => r#"value_name = "N""#.to_owned(),
        _ if field.label() == Label::Repeated => "action = clap::ArgAction::Append".to_owned(),
        _ => "action = clap::ArgAction::Set".to_owned(),
    };
    let heading = HEADINGS
        .iter()
        .find(|(from, _)| field.number() >= *from)
        .map_or("", |(_, text)| text);
    let long = name.replace('_', "-");
    let variable = name.to_uppercase();
    format!(
        r#"#[arg(long = "{long}", env = "DECKHAND_{variable}", hide_env_values = true, help_heading = "{heading}", {value})]"#
    )
}
