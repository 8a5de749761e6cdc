/* Text generation, with the folder llama-cpu-fp32. The tokens are those of its expected.json. */

#include "check.h"

#define VOCABULARY 384

static const char *const TEXTS[] = {"The quick brown fox jumps over the lazy dog, and then", "The dog"};
static const int32_t GREEDY[] = {292, 143, 110, 81};

static int reads(vonnx_text *text, const char *expected) {
    int same = text->length == strlen(expected) && !strcmp(text->data, expected);
    vonnx_text_free(text);
    return same;
}

static void test_tokenizer(const vonnx_config *config, int32_t prompt[20]) {
    vonnx_tokenizer *tokenizer;
    vonnx_tensor *tokens;
    vonnx_text *text;
    int32_t rows[2][20], token;
    OK(vonnx_tokenizer_new(config, &tokenizer));
    OK(vonnx_tokenizer_encode(tokenizer, TEXTS, NULL, 2, &tokens));
    OK(vonnx_tensor_read(tokens, rows, sizeof rows));
    vonnx_tensor_free(tokens);
    memcpy(prompt, rows[0], sizeof rows[0]);
    OK(vonnx_tokenizer_decode(tokenizer, rows[1], 20, &text));
    CHECK(reads(text, "The dog"));
    OK(vonnx_tokenizer_set_option(tokenizer, "skip_special_tokens", 0));
    OK(vonnx_tokenizer_decode(tokenizer, rows[1], 3, &text));
    CHECK(reads(text, "The dog<|endoftext|>"));
    OK(vonnx_tokenizer_to_token_id(tokenizer, "<|im_end|>", &token));
    CHECK(token == 2);

    const char *const accented[] = {"\xc3\xa9"}, *const absent[] = {NULL};
    size_t half = 1;
    INVALID(vonnx_tokenizer_encode(tokenizer, accented, &half, 1, &tokens), "not UTF-8");
    INVALID(vonnx_tokenizer_encode(tokenizer, absent, NULL, 1, &tokens), "a text is NULL");

    SIZED(vonnx_chat, chat);
    INVALID(vonnx_tokenizer_apply_chat_template(tokenizer, &chat, &text), "messages is NULL");
    chat.messages = "[{\"role\": \"user\", \"content\": \"Hi\"}]";
    OK(vonnx_tokenizer_apply_chat_template(tokenizer, &chat, &text));
    CHECK(reads(text, "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n"));

    vonnx_tokenizer_stream *stream;
    OK(vonnx_tokenizer_stream_new(tokenizer, &stream));
    vonnx_tokenizer_free(tokenizer);
    OK(vonnx_tokenizer_stream_decode(stream, rows[1][1], &text));
    CHECK(reads(text, " dog"));
    INVALID(vonnx_tokenizer_stream_decode(stream, -1, &text), "not a token");
    CHECK(text == NULL);
    vonnx_tokenizer_stream_free(stream);
}

static void test_generator(vonnx_generator *generator, const int32_t prompt[20]) {
    const int32_t *tokens;
    size_t count;
    OK(vonnx_generator_append_tokens(generator, prompt, 20));
    while (!vonnx_generator_is_done(generator)) {
        OK(vonnx_generator_generate_next_token(generator));
    }
    OK(vonnx_generator_get_sequence(generator, 0, &tokens, &count));
    CHECK(count == 24 && !memcmp(tokens + 20, GREEDY, sizeof GREEDY));
    INVALID(vonnx_generator_get_sequence(generator, 1, &tokens, &count), "sequence");
    CHECK(tokens == NULL && count == 0);

    float logits[VOCABULARY];
    OK(vonnx_generator_rewind_to(generator, 21));
    CHECK(vonnx_generator_token_count(generator) == 21);
    OK(vonnx_generator_append_tokens(generator, GREEDY + 1, 1));
    INVALID(vonnx_generator_get_logits(generator, logits, 5), "384 logits, not 5");
    OK(vonnx_generator_get_logits(generator, logits, VOCABULARY));
    logits[7] = logits[GREEDY[2]] + 0.01f;
    OK(vonnx_generator_set_logits(generator, logits, VOCABULARY));
    OK(vonnx_generator_generate_next_token(generator));
    OK(vonnx_generator_get_next_tokens(generator, &tokens, &count));
    CHECK(count == 1 && tokens[0] == 7);
    INVALID(vonnx_generator_generate_next_token(NULL), "generator is NULL");
    CHECK(vonnx_generator_is_done(NULL) && vonnx_generator_token_count(NULL) == 0);
}

void test_generation(const Application *application, const char *folder) {
    vonnx_config *config;
    vonnx_options *options;
    vonnx_model *model;
    FAILS(vonnx_config_new("/no/such/folder", &config), VONNX_ERROR_MODEL, "no such folder");
    OK(vonnx_config_new(folder, &config));
    OK(vonnx_config_overlay(config, "{\"search\": {\"top_k\": 7}}"));
    OK(vonnx_options_new(&options));
    OK(vonnx_options_set_device(options, application->shared));
    OK(vonnx_model_new(config, options, &model));
    vonnx_options_free(options);
    vonnx_config_free(config);

    int32_t prompt[20];
    SIZED(vonnx_config_info, info);
    OK(vonnx_model_get_config(model, &config));
    OK(vonnx_config_get_info(config, &info));
    CHECK(!strcmp(info.model_type, "llama") && info.vocab_size == VOCABULARY && info.context_length == 512);
    CHECK(info.bos_token_id == 1 && info.pad_token_id == 0 && info.eos_token_count == 1 && info.eos_token_ids[0] == 2);
    test_tokenizer(config, prompt);
    vonnx_config_free(config);

    vonnx_generator_params *params;
    vonnx_generator *generator;
    double top_k;
    OK(vonnx_generator_params_new(model, &params));
    OK(vonnx_generator_params_get(params, "top_k", &top_k));
    CHECK(top_k == 7);
    OK(vonnx_generator_params_set(params, "max_length", 24));
    INVALID(vonnx_generator_params_set(params, "num_beams", 2), "num_beams");
    OK(vonnx_generator_new(model, params, &generator));
    vonnx_generator_params_free(params);
    vonnx_model_free(model);
    test_generator(generator, prompt);
    vonnx_generator_free(generator);
}
