//! `vonnx chat`.

mod conversation;
mod reply;
mod search;
mod template;
mod thinking;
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
use self::template::TemplateArguments;
use self::user::User;
use crate::Interrupted;
use crate::model::SessionArguments;

const HELP: &str = "\
/clear  Start a new conversation
/exit   Quit, as Ctrl-D does
/help   Show this
Ctrl-C stops a reply. The up arrow brings back earlier messages. Pasted lines stay one message.";

#[derive(Args)]
pub struct Arguments {
    /// A folder with genai_config.json or config.json, or a Hugging Face name: OWNER/NAME[/FOLDER][@REVISION]
    #[arg(value_name = "FOLDER_OR_NAME")]
    model: PathBuf,

    /// Which of an export's graphs to run, such as fp16 for onnx/model_fp16.onnx, or plain for model.onnx
    #[arg(long, value_name = "NAME")]
    variant: Option<String>,

    /// Answer this and exit; repeat it for more turns; - stands for all of standard input
    #[arg(short, long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: Vec<String>,

    #[command(flatten)]
    template: TemplateArguments,

    /// End each reply after this many tokens
    #[arg(short = 'n', long, value_name = "N")]
    max_tokens: Option<NonZeroUsize>,

    /// Neither read nor save the messages that were typed on a terminal
    #[arg(long)]
    no_history: bool,

    #[command(flatten)]
    search: SearchArguments,

    #[command(flatten)]
    session: SessionArguments,
}

pub fn main(arguments: &Arguments, out: &mut dyn Write) -> Result<()> {
    let mut config = Config::new(&arguments.model)?;
    if let Some(variant) = &arguments.variant {
        config = config.variant(variant)?;
    }
    let tokenizer = Tokenizer::from_config(&config)?.add_special_tokens(arguments.template.raw);
    // Before the weights, which may take minutes to arrive.
    let mut conversation = Conversation::new(&tokenizer, &arguments.template)?;
    let model = Model::from_config(&config, &arguments.session.options())?;
    let others: Vec<_> = model.config().variants().skip(1).collect();
    if !others.is_empty() {
        let graph = model.config().graph_file().display();
        note(format_args!("Using {graph}. --variant chooses another: {}.", others.join(", ")));
    }
    let params = arguments.search.params(&model)?;
    let mut generator = Generator::new(&model, &params)?;
    let context = params.get("max_length")? as usize;
    let max_tokens = arguments.max_tokens.map_or(usize::MAX, NonZeroUsize::get);

    let mut user = User::new(&arguments.prompt, !arguments.no_history)?;
    if user.is_present() {
        note(format_args!("On {}. Type /help for help, and /exit to quit.", model.device().name));
    }
    while let Some(message) = user.next_message()? {
        if let Some(command) = as_command(&message).filter(|_| user.is_present()) {
            match command {
                "clear" => conversation.clear(),
                "exit" => break,
                "help" => note(HELP),
                _ => note(format_args!("There is no command /{command}.\n{HELP}")),
            }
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
        let reply = reply::stream(&mut generator, &tokenizer, &prompt.tokens, prompt.splitter, &stop, out)?;
        note(&reply);
        if reply.end == End::Interrupted && !user.is_present() {
            return Err(Interrupted.into());
        }
        conversation.record(message, reply.text);
    }
    Ok(())
}

/// A slash and one word. Any other text is a message, as a path may be.
fn as_command(message: &str) -> Option<&str> {
    message.trim().strip_prefix('/').filter(|word| word.chars().all(|letter| letter.is_ascii_alphabetic()))
}

/// Standard output has the answers alone.
fn note(text: impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "{text}");
}
