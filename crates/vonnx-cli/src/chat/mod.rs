//! `vonnx chat`.

mod conversation;
mod reply;
mod search;
mod user;

use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use vonnx::genai::{Config, Generator, Model, Tokenizer};

use self::conversation::Conversation;
use self::reply::End;
use self::search::SearchArguments;
use self::user::User;
use crate::Interrupted;
use crate::model::SessionArguments;

#[derive(Args)]
pub struct Arguments {
    /// A folder with genai_config.json, or a Hugging Face name: OWNER/NAME[/FOLDER][@REVISION]
    #[arg(value_name = "FOLDER_OR_NAME")]
    model: PathBuf,

    /// Answer this and exit; repeat it for more turns; - stands for all of standard input
    #[arg(short, long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: Vec<String>,

    /// The system prompt [default: the chat template's]
    #[arg(short, long, value_name = "TEXT", allow_hyphen_values = true)]
    system: Option<String>,

    /// Continue each prompt as plain text, for a model that has no chat template
    #[arg(long, conflicts_with = "system")]
    raw: bool,

    /// End each reply after this many tokens
    #[arg(short = 'n', long, value_name = "N")]
    max_tokens: Option<NonZeroUsize>,

    #[command(flatten)]
    search: SearchArguments,

    #[command(flatten)]
    session: SessionArguments,
}

pub fn main(arguments: &Arguments, out: &mut dyn Write) -> Result<()> {
    let config = Config::new(&arguments.model)?;
    let tokenizer = Tokenizer::from_config(&config)?.add_special_tokens(arguments.raw);
    // Before the weights, which may take minutes to arrive.
    let mut conversation = Conversation::new(&tokenizer, arguments.system.as_deref(), arguments.raw)?;
    let model = Model::from_config(&config, &arguments.session.options())?;
    let params = arguments.search.params(&model)?;
    let mut generator = Generator::new(&model, &params)?;
    let context = params.get("max_length")? as usize;
    let max_tokens = arguments.max_tokens.map_or(usize::MAX, NonZeroUsize::get);

    let mut user = User::new(&arguments.prompt);
    if user.is_present() {
        note(format_args!("On {}. Ctrl-C stops a reply, /clear starts afresh, Ctrl-D quits.", model.device().name));
    }
    while let Some(message) = user.next_message()? {
        if user.is_present() && message.trim() == "/clear" {
            conversation.clear();
            continue;
        }
        let prompt = match conversation.prompt(&message, context, max_tokens.min(context / 4)) {
            Err(error) if user.is_present() => {
                crate::report(&error);
                continue;
            }
            prompt => prompt?,
        };
        let stop = reply::Stop { max_tokens, end_tokens: config.eos_token_ids(), user: &user };
        let reply = reply::stream(&mut generator, &tokenizer, &prompt, &stop, out)?;
        note(&reply);
        if reply.end == End::Interrupted && !user.is_present() {
            return Err(Interrupted.into());
        }
        conversation.record(message, reply.text);
    }
    Ok(())
}

/// Standard output has the replies alone.
fn note(text: impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "{text}");
}
