//! The expected sequences and flags are those that onnxruntime-genai 0.18 gives for the same calls.

use vonnx_genai::text::Config;

use super::*;

/// Makes each sequence choose its token.
fn force(generator: &mut Generator, tokens: &[i32]) {
    let mut logits = vec![0.0; tokens.len() * VOCABULARY];
    logits.chunks_mut(VOCABULARY).zip(tokens).for_each(|(row, &token)| row[token as usize] = 9.0);
    generator.set_logits(&logits).unwrap();
    assert_eq!(generator.logits().unwrap(), logits);
    generator.generate_next_token().unwrap();
}

fn logits_after(tokens: &[i32]) -> Vec<f32> {
    generator(LLAMA.search(), tokens).logits().unwrap()
}

#[test]
fn generation_ends_at_max_length() {
    let mut generator = generator(up_to(9), &PROMPT);
    assert_eq!((generator.next_tokens(), generator.is_done()), (&PROMPT[4..], false));
    let sequence = finish(&mut generator);
    assert_eq!((sequence.len(), &sequence[..5], generator.next_tokens()), (9, &PROMPT[..], &sequence[8..]));
    assert_refused(generator.generate_next_token(), "max_length");
    assert_refused(generator.append_tokens(&[1]), "exceeds max_length");
    assert_eq!((generator.token_count(), generator.is_done()), (9, true));
}

#[test]
fn any_end_token_ends_a_turn_and_is_left_out() {
    let config = Config::read_with_overlays(&folder(), &[r#"{"model": {"eos_token_id": [100, 370, 9999]}}"#]).unwrap();
    let model = Arc::new(Model::with_config(&folder(), config, LLAMA.context().clone()).unwrap());
    let mut generator = Generator::new(&model, model.search()).unwrap();
    for end in [100, 370] {
        generator.append_tokens(&[5, end]).unwrap();
        assert!(!generator.is_done());
        force(&mut generator, &[8]);
        force(&mut generator, &[end]);
        assert_eq!((generator.is_done(), generator.next_tokens()), (true, &[end][..]));
        generator.generate_next_token().unwrap();
        assert_eq!((generator.is_done(), generator.next_tokens()), (true, &[PAD][..]));
    }
    assert_eq!(generator.sequence(0).unwrap(), [5, 100, 8, 5, 370, 8]);
    assert_close(&generator.logits().unwrap(), &logits_after(&[5, 100, 8, 5, 370, 8]));

    let mut generator = Generator::new(&model, Search { min_length: 3, ..model.search() }).unwrap();
    [100, 370, 371, 370].iter().for_each(|&token| force(&mut generator, &[token]));
    assert_eq!((generator.sequence(0).unwrap(), generator.is_done()), (&[0, 0, 371][..], true));
}

#[test]
fn the_model_reads_a_generated_token_before_appended_ones() {
    let mut generator = generator(up_to(20), &PROMPT);
    generator.generate_next_token().unwrap();
    generator.append_tokens(&[9, 10]).unwrap();
    assert_close(&generator.logits().unwrap(), &logits_after(generator.sequence(0).unwrap()));
}

#[test]
fn a_rewind_keeps_the_start() {
    let mut generator = generator(up_to(12), &PROMPT);
    let sequence = finish(&mut generator);
    generator.rewind_to(4).unwrap();
    assert_eq!((generator.sequence(0).unwrap(), generator.next_tokens()), (&PROMPT[..4], &PROMPT[4..]));
    assert_eq!(finish(&mut generator), sequence);

    generator.rewind_to(2).unwrap();
    generator.append_tokens(&[300]).unwrap();
    assert_close(&generator.logits().unwrap(), &logits_after(&[PROMPT[0], PROMPT[1], 300]));
    assert_refused(generator.rewind_to(4), "has only 3");
    generator.rewind_to(0).unwrap();
    assert_refused(generator.generate_next_token(), "append tokens first");
}

#[test]
fn a_batch_pads_what_has_ended() {
    let mut generator = generator(Search { batch_size: 2, ..LLAMA.search() }, &[5, 6, 7, 4, PAD, PAD]);
    for (forced, taken) in [([EOS, 9], [EOS, 9]), ([7, 8], [PAD, 8]), ([7, EOS], [PAD, EOS])] {
        assert!(!generator.is_done());
        force(&mut generator, &forced);
        assert_eq!(generator.next_tokens(), taken);
    }
    assert!(generator.is_done());
    assert_eq!([0, 1].map(|index| generator.sequence(index).unwrap()), [[5, 6, 7, EOS, PAD], [4, PAD, PAD, 9, 8]]);
    assert_refused(generator.sequence(2), "no sequence 2");
    assert_refused(generator.append_tokens(&[1, 1]), "only once");
    assert_refused(generator.rewind_to(2), "only be rewound to 0");
    generator.rewind_to(0).unwrap();
    assert_refused(generator.append_tokens(&[1, 1, 1]), "evenly");
    generator.append_tokens(&[PAD, PAD, 4, 5, PAD, 7]).unwrap();
    assert_close(&generator.logits().unwrap(), &[logits_after(&[4]), logits_after(&[5, PAD, 7])].concat());
}

#[test]
fn a_refused_call_changes_nothing() {
    let mut generator = generator(up_to(12), &PROMPT);
    assert_refused(generator.append_tokens(&[]), "no tokens");
    assert_refused(generator.append_tokens(&[1, 384]), "token 384");
    assert_refused(generator.append_tokens(&[-1]), "token -1");
    assert_refused(generator.append_tokens(&[1; 600]), "context_length is 512");
    assert_refused(generator.set_logits(&[0.0; 383]), "383 logits");
    let logits = generator.logits().unwrap();
    generator.set_logits(&[f32::NAN; VOCABULARY]).unwrap();
    assert_refused(generator.generate_next_token(), "NaN");
    generator.set_logits(&logits).unwrap();
    assert_eq!(finish(&mut generator), finish(&mut super::generator(up_to(12), &PROMPT)));
}

/// What greedy search takes after `[3, 4, 5, 3]`, from logits that are -9 but for those listed.
fn choice(search: Search, listed: &[(i32, f32)]) -> i32 {
    let (mut generator, mut logits) = (generator(search, &[3, 4, 5, 3]), [-9.0; VOCABULARY]);
    listed.iter().for_each(|&(token, logit)| logits[token as usize] = logit);
    generator.set_logits(&logits).unwrap();
    generator.generate_next_token().unwrap();
    generator.next_tokens()[0]
}

#[test]
fn penalties_and_bans_follow_the_sequence() {
    let penalised = || Search { repetition_penalty: 2.0, ..LLAMA.search() };
    assert_eq!(choice(penalised(), &[(3, 4.0), (9, 2.1)]), 9);
    assert_eq!(choice(penalised(), &[(3, 4.0), (9, 1.9)]), 3);
    assert_eq!(choice(penalised(), &[(5, -1.0), (9, -1.9)]), 9);
    assert_eq!(choice(Search { min_length: 5, ..LLAMA.search() }, &[(EOS, 5.0), (9, 1.0)]), 9);
    assert_eq!(choice(Search { min_length: 4, ..LLAMA.search() }, &[(EOS, 5.0), (9, 1.0)]), EOS);
    for (size, expected) in [(1, 9), (2, 5), (3, 4), (5, 4)] {
        let search = Search { no_repeat_ngram_size: size, ..LLAMA.search() };
        assert_eq!(choice(search, &[(4, 3.0), (5, 2.0), (9, 1.0)]), expected);
    }
}

#[test]
fn a_seed_gives_the_same_tokens_whether_or_not_logits_pass_through_the_host() {
    let sampled = |random_seed| {
        let search = Search { do_sample: true, top_p: 0.9, repetition_penalty: 1.3, random_seed, ..up_to(20) };
        generator(search, &PROMPT)
    };
    let (expected, mut watched) = (finish(&mut sampled(Some(1))), sampled(Some(1)));
    while !watched.is_done() {
        let logits = watched.logits().unwrap();
        watched.set_logits(&logits).unwrap();
        watched.generate_next_token().unwrap();
    }
    assert_eq!(watched.sequence(0).unwrap(), expected);
    assert_ne!(finish(&mut sampled(Some(2))), expected);
    assert_ne!(finish(&mut sampled(None)), finish(&mut sampled(None)));
}

#[test]
fn a_rewind_to_near_the_prompts_end_reads_little_again() {
    // The first has a recurrent state, and the second's window forgets the prompt during the reply.
    for (name, reply) in [("qwen35-cpu-int4", 3), ("gemma4-cpu-int4", 160)] {
        let folder = crate::folder().join("../../families").join(name);
        let model = Arc::new(Model::open(&folder, &Options::default()).unwrap());
        let mut generator = Generator::new(&model, Search { chunk_size: 16, ..model.search() }).unwrap();
        generator.append_tokens(&Vec::from_iter(10..138)).unwrap();
        (0..reply).for_each(|token| generator.append_tokens(&[token]).unwrap());
        generator.rewind_to(124).unwrap();
        assert_eq!(generator.profile(|generator| generator.append_tokens(&[5, 6])).unwrap().len(), 1, "{name}");
    }
}
