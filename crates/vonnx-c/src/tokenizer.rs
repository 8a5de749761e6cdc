//! Tokenizers, and the text that they return.

use std::ffi::c_char;

use vonnx::Tensor;
use vonnx::genai::{Chat, Tokenizer, TokenizerStream};

use super::arguments::{Growing, Place, array, read_struct, required, text};
use super::error::{Error, Out, Result, Status, guard, produce};
use super::generator::Config;

/// C sees the first two fields.
#[repr(C)]
struct Text {
    data: *const u8,
    length: usize,
    terminated: String,
}

impl From<String> for Text {
    fn from(text: String) -> Text {
        let terminated = text + "\0";
        Text { data: terminated.as_ptr(), length: terminated.len() - 1, terminated }
    }
}

#[repr(C)]
#[derive(Clone, Copy)]
struct ChatFields {
    messages: *const c_char,
    tools: *const c_char,
    variables: *const c_char,
    template: *const c_char,
    without_generation_prompt: i32,
}

#[unsafe(no_mangle)]
extern "C" fn vonnx_text_free(text: Option<Box<Text>>) {
    super::free(text);
}

#[unsafe(no_mangle)]
extern "C" fn vonnx_tokenizer_new(config: Option<&Config>, tokenizer: Out<Tokenizer>) -> Status {
    produce(tokenizer, || Ok(Tokenizer::from_config(&required(config, "config")?.settings)?))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn vonnx_tokenizer_set_option(
    tokenizer: Option<&mut Tokenizer>,
    name: *const c_char,
    enabled: i32,
) -> Status {
    guard(|| {
        // SAFETY: the header's contract.
        let set = match unsafe { text(name, "name") }? {
            "add_special_tokens" => Tokenizer::add_special_tokens,
            "skip_special_tokens" => Tokenizer::skip_special_tokens,
            name => return Err(Error::invalid(format!("there is no tokenizer option {name:?}"))),
        };
        let tokenizer = required(tokenizer, "tokenizer")?;
        *tokenizer = set(tokenizer.clone(), enabled != 0);
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn vonnx_tokenizer_encode(
    tokenizer: Option<&Tokenizer>,
    texts: *const *const c_char,
    lengths: *const usize,
    count: usize,
    tokens: Out<Tensor>,
) -> Status {
    produce(tokens, || {
        // SAFETY: the header's contract.
        let rows = required(tokenizer, "tokenizer")?.encode_batch(&unsafe { all_texts(texts, lengths, count) }?)?;
        Ok(Tensor::from_vec([count, rows.first().map_or(0, Vec::len)], rows.concat())?)
    })
}

/// # Safety
/// Both arrays are NULL or have `count` elements. Each text is NULL, or has its length, or else is a C string.
unsafe fn all_texts<'a>(texts: *const *const c_char, lengths: *const usize, count: usize) -> Result<Vec<&'a str>> {
    // SAFETY: the caller's promise.
    unsafe {
        let lengths = array(lengths, if lengths.is_null() { 0 } else { count }, "lengths")?;
        let read = |(index, &start): (usize, &*const c_char)| match lengths.get(index) {
            None => text(start, "a text"),
            Some(&length) => str::from_utf8(array(start.cast(), length, "a text")?)
                .map_err(|_| Error::invalid("a text is not UTF-8")),
        };
        array(texts, count, "texts")?.iter().enumerate().map(read).collect()
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn vonnx_tokenizer_decode(
    tokenizer: Option<&Tokenizer>,
    tokens: *const i32,
    count: usize,
    text: Out<Text>,
) -> Status {
    // SAFETY: the header's contract.
    produce(text, || Ok(required(tokenizer, "tokenizer")?.decode(unsafe { array(tokens, count, "tokens") }?)?.into()))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn vonnx_tokenizer_to_token_id(
    tokenizer: Option<&Tokenizer>,
    spelling: *const c_char,
    token: Place<i32>,
) -> Status {
    guard(|| {
        // SAFETY: the header's contract.
        let found = required(tokenizer, "tokenizer")?.to_token_id(unsafe { text(spelling, "spelling") }?);
        required(token, "token")?.write(found.unwrap_or(-1));
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn vonnx_tokenizer_apply_chat_template(
    tokenizer: Option<&Tokenizer>,
    chat: *const Growing<ChatFields>,
    prompt: Out<Text>,
) -> Status {
    // SAFETY: the header's contract.
    produce(prompt, || unsafe {
        let fields = read_struct(chat, "chat")?;
        let optional = |start: *const c_char, name| (!start.is_null()).then(|| text(start, name)).transpose();
        let chat = Chat::new().messages(text(fields.messages, "messages")?)?;
        let chat = optional(fields.tools, "tools")?.into_iter().try_fold(chat, Chat::tools)?;
        let chat = optional(fields.variables, "variables")?.into_iter().try_fold(chat, Chat::variables)?;
        let chat = optional(fields.template, "template_text")?.into_iter().fold(chat, Chat::template);
        let chat = chat.add_generation_prompt(fields.without_generation_prompt == 0);
        Ok(required(tokenizer, "tokenizer")?.apply_chat_template(&chat)?.into())
    })
}

#[unsafe(no_mangle)]
extern "C" fn vonnx_tokenizer_free(tokenizer: Option<Box<Tokenizer>>) {
    super::free(tokenizer);
}

#[unsafe(no_mangle)]
extern "C" fn vonnx_tokenizer_stream_new(tokenizer: Option<&Tokenizer>, stream: Out<TokenizerStream>) -> Status {
    produce(stream, || Ok(required(tokenizer, "tokenizer")?.create_stream()))
}

#[unsafe(no_mangle)]
extern "C" fn vonnx_tokenizer_stream_decode(
    stream: Option<&mut TokenizerStream>,
    token: i32,
    text: Out<Text>,
) -> Status {
    produce(text, || Ok(required(stream, "stream")?.decode(token)?.into()))
}

#[unsafe(no_mangle)]
extern "C" fn vonnx_tokenizer_stream_free(stream: Option<Box<TokenizerStream>>) {
    super::free(stream);
}
