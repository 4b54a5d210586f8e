//! Why a reply is unusable. The model is shown each of these messages.

use deckhand_proto::MAX_KEYSTROKE_BYTES;

use super::{MAX_BATCH_BYTES, MAX_COMMANDS, MAX_VIEWS};

#[derive(Debug, thiserror::Error)]
pub enum ParseError {
    #[error("It was cut off by the output limit. Write less in one reply.")]
    CutOff,
    #[error("It was cut off by the end of the context window. Write less in one reply.")]
    FilledWindow,
    #[error("The provider's filter stopped it ({0}).")]
    Filtered(String),
    #[error("It came wholly as reasoning, with no answer after it.")]
    OnlyReasoning,

    #[error("It holds no JSON object.")]
    NoJsonObject,
    #[error("Its JSON is invalid: {0}.")]
    InvalidJson(serde_json::Error),
    #[error("Its JSON object has no \"commands\".")]
    NoCommandsField,
    #[error("Its \"commands\" is not an array.")]
    CommandsNotAnArray,
    #[error("Command {number} is not an object with a \"keystrokes\" string.")]
    NoKeystrokes { number: usize },

    #[error("It has no <response>.")]
    NoResponseTag,
    #[error("It has no <commands> that is closed by </commands>.")]
    NoCommandsTag,

    #[error("It calls no tool.")]
    NoToolCall,
    #[error("There is no tool named {name:.40?}.")]
    UnknownTool { name: String },

    #[error("An image to view must be given as the path of one file.")]
    NoPath,
    #[error("It views more than {MAX_VIEWS} images. Spread them over several replies.")]
    TooManyViews,
    #[error("It has {count} commands, and the limit is {MAX_COMMANDS}.")]
    TooManyCommands { count: usize },
    #[error("Command {number} is over the limit of {MAX_KEYSTROKE_BYTES} bytes.")]
    CommandTooLarge { number: usize },
    #[error(
        "Its commands have {bytes} bytes of keystrokes in all, and the limit is {MAX_BATCH_BYTES} bytes. \
         Spread them over several replies."
    )]
    BatchTooLarge { bytes: usize },
}
