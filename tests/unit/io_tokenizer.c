// Tokenizers of each kind, on vocabularies small enough to work the ids out by hand.
#include "io_helpers.h"

#include <time.h>

// In this file's JSON, ` stands for ".
static const char *write_json(const char *name, const char *json)
{
    char *text = (char *)formatted("%s", json);
    for (char *at = text; (at = strchr(at, '`'));)
        *at = '"';
    return write_text(name, text);
}

static nn_tokenizer *try_parts(nn_context *nn, const char *parts)
{
    return nn_tokenizer_read(nn, write_json("tokenizer.json", formatted("{%s}", parts)));
}

static nn_tokenizer *from_parts(nn_context *nn, const char *parts)
{
    nn_tokenizer *tokenizer = try_parts(nn, parts);
    assert_ok(nn);
    return tokenizer;
}

static nn_encode_options usual(void)
{
    nn_encode_options options;
    nn_encode_options_init(&options, sizeof options);
    return options;
}

static nn_tokens encode(nn_tokenizer *tokenizer, const char *text, const nn_encode_options *options)
{
    nn_tokens tokens;
    assert_int_equal(
        nn_tokenizer_encode(tokenizer, text, strlen(text), options, &tokens, sizeof tokens), NN_OK);
    return tokens;
}

static const char *listed(const int32_t *numbers, int64_t count)
{
    const char *text = "";
    for (int64_t i = 0; i < count; i++)
        text = formatted("%s%s%d", text, i ? " " : "", numbers[i]);
    return text;
}

static const char *ids_with(nn_tokenizer *tokenizer, const char *text, nn_encode_options options)
{
    nn_tokens tokens = encode(tokenizer, text, &options);
    return listed(tokens.ids, tokens.count);
}

// The text that each token came from, with | after each.
static const char *sources(nn_tokenizer *tokenizer, const char *text)
{
    nn_tokens tokens = encode(tokenizer, text, NULL);
    const char *all = "";
    for (const nn_text_range *at = tokens.ranges; at < tokens.ranges + tokens.count; at++)
        all = formatted("%s%.*s|", all, (int)(at->end - at->start), text + at->start);
    return all;
}

// What a stream gives for each id, with | after each, and then at its end.
static const char *streamed(nn_tokenizer *tokenizer, bool keep_special, const int32_t *ids,
                            int64_t count)
{
    nn_text_stream *stream = nn_text_stream_create(tokenizer, keep_special);
    const char *all = "";
    for (int64_t i = 0; i < count; i++)
        all = formatted("%s%s|", all, nn_text_stream_add(stream, &ids[i], 1, NULL));
    all = formatted("%s%s", all, nn_text_stream_finish(stream, NULL));
    nn_text_stream_destroy(stream);
    return all;
}

#define assert_ids(tokenizer, text, want)                                                          \
    assert_string_equal(ids_with(tokenizer, text, usual()), want)
#define assert_streams(tokenizer, want, ...)                                                       \
    assert_string_equal(streamed(tokenizer, false, ARRAY(int32_t, __VA_ARGS__)), want)
#define SPECIAL(text) "{`content`: `" text "`, `special`: true}"

// Ġ is a space. Ã© is the bytes of é, and âĤ¬ those of €.
#define BYTE_MODEL(settings)                                                                        \
    "`model`: {" settings "`vocab`: {`a`: 0, `b`: 1, `c`: 2, `Ġ`: 3, `bc`: 4, `ab`: 5, `Ġa`: 6, " \
    "`abc`: 7, `Ã`: 8, `©`: 9, `â`: 10, `Ĥ`: 11, `¬`: 12, `aa`: 13, `<`: 14, `>`: 15}, "       \
    "`merges`: [`b c`, [`a`, `b`], `Ġ a`, `ab c`, `a a`]}"
#define BYTE_LEVEL(settings)                                                                       \
    "`pre_tokenizer`: {`type`: `ByteLevel`, `add_prefix_space`: false}, "                          \
    "`decoder`: {`type`: `ByteLevel`}, `added_tokens`: [" SPECIAL("<a>") "], " BYTE_MODEL(         \
        settings)

static const char fallback[] =
    "`pre_tokenizer`: {`type`: `Metaspace`, `replacement`: `▁`, `prepend_scheme`: `first`, "
    "`split`: false}, "
    "`added_tokens`: [" SPECIAL(
        "<s>") "], "
               "`model`: {`type`: `BPE`, `byte_fallback`: true, `fuse_unk`: true, `unk_token`: "
               "`<unk>`, "
               "`vocab`: {`<unk>`: 0, `<s>`: 1, `<0xC3>`: 2, `<0xA9>`: 3, `▁`: 4, `a`: 5, `▁a`: 6, "
               "`\\u0000`: 7}, `merges`: [`▁ a`]}, "
               "`post_processor`: {`type`: `TemplateProcessing`, `special_tokens`: {`s`: {`ids`: "
               "[1]}}, "
               "`single`: [{`SpecialToken`: {`id`: `s`, `type_id`: 0}}, {`Sequence`: {`id`: `A`, "
               "`type_id`: 0}}], "
               "`pair`: [{`Sequence`: {`id`: `B`, `type_id`: 1}}, {`Sequence`: {`id`: `A`, "
               "`type_id`: 0}}]}, "
               "`decoder`: {`type`: `Sequence`, `decoders`: [{`type`: `Replace`, `pattern`: "
               "{`String`: `▁`}, `content`: ` `}, "
               "{`type`: `ByteFallback`}, {`type`: `Fuse`}, {`type`: `Strip`, `content`: ` `, "
               "`start`: 1, `stop`: 0}]}";

static const char bert[] =
    "`normalizer`: {`type`: `BertNormalizer`}, `pre_tokenizer`: {`type`: `BertPreTokenizer`}, "
    "`added_tokens`: [" SPECIAL("[UNK]") ", " SPECIAL("[CLS]") ", " SPECIAL(
        "[SEP]") "], "
                 "`model`: {`type`: `WordPiece`, `max_input_chars_per_word`: 8, `vocab`: {`[UNK]`: "
                 "0, `[CLS]`: 1, "
                 "`[SEP]`: 2, `cafe`: 3, `##s`: 4, `ca`: 5, `!`: 6, `猫`: 7, `##fe`: 8}}, "
                 "`post_processor`: {`type`: `BertProcessing`, `cls`: [`[CLS]`, 1], `sep`: "
                 "[`[SEP]`, 2]}, "
                 "`decoder`: {`type`: `WordPiece`}";

static const char unigram[] =
    "`pre_tokenizer`: {`type`: `Metaspace`, `replacement`: `▁`}, "
    "`decoder`: {`type`: `Metaspace`, `replacement`: `▁`}, `added_tokens`: [" SPECIAL(
        "<a>") "], "
               "`model`: {`unk_id`: 0, `vocab`: [[`<unk>`, 0], [`<a>`, 0], [`▁`, -1], [`a`, -3], "
               "[`b`, -9], "
               "[`▁a`, -2], [`ab`, -4], [`<`, -5], [`>`, -5]]}";

static void bpe_merges_the_lowest_rank_first(void **state)
{
    nn_tokenizer *tokenizer = from_parts(*state, BYTE_LEVEL(""));
    assert_ids(tokenizer, "abc", "0 4");
    assert_ids(tokenizer, "abc", "0 4");
    assert_ids(tokenizer, "ab ab  a", "5 3 5 3 6");
    assert_ids(tokenizer, "aaa", "13 0");
    assert_ids(tokenizer, "", "");
    assert_ids(tokenizer, "é<a>", "8 9 16");
    assert_string_equal(sources(tokenizer, "bc aé<a>"), "bc| a|é|é|<a>|");
    assert_ids(from_parts(*state, BYTE_LEVEL("`ignore_merges`: true, ")), "abc", "7");
}

static void a_stream_gives_only_whole_characters(void **state)
{
    nn_tokenizer *tokenizer = from_parts(*state, BYTE_LEVEL(""));
    assert_streams(tokenizer, " a|||€||é|", 6, 10, 11, 12, 8, 9);
    assert_streams(tokenizer, "||\uFFFDa|\uFFFD||\uFFFD", 10, 11, 0, 9, 8);
    assert_streams(tokenizer, "a||||", 0, 16, 17, -1);
    assert_string_equal(streamed(tokenizer, true, ARRAY(int32_t, 0, 16)), "a|<a>|");
}

static void characters_without_a_token_fall_back_to_bytes(void **state)
{
    nn_tokenizer *tokenizer = from_parts(*state, fallback);
    assert_ids(tokenizer, "a é", "1 6 4 2 3");
    assert_ids(tokenizer, "axya<s>a", "1 6 0 5 1 5");
    assert_streams(tokenizer, "|a| |||é a|", 1, 6, 4, 2, 3, 6);
    assert_streams(tokenizer, "|||\uFFFD\uFFFD\uFFFD", 2, 3, 2);

    nn_tokens tokens;
    nn_tokenizer_encode(tokenizer, "a\0a", 3, NULL, &tokens, sizeof tokens);
    assert_string_equal(listed(tokens.ids, tokens.count), "1 6 7 5");
    nn_text_stream *stream = nn_text_stream_create(tokenizer, false);
    size_t bytes = 0;
    assert_memory_equal(nn_text_stream_add(stream, tokens.ids, tokens.count, &bytes), "a\0a", 4);
    assert_int_equal(bytes, 3);
}

static void an_answer_continues_its_prompt(void **state)
{
    nn_text_stream *stream = nn_text_stream_create(from_parts(*state, fallback), false);
    nn_text_stream_skip(stream, ARRAY(int32_t, 1, 6, 2, 3));
    assert_string_equal(nn_text_stream_add(stream, ARRAY(int32_t, 6), NULL), " a");
    assert_string_equal(nn_text_stream_finish(stream, NULL), "");
    assert_string_equal(nn_text_stream_add(stream, ARRAY(int32_t, 6), NULL), "a");
}

static void wordpiece_takes_the_longest_token(void **state)
{
    nn_tokenizer *tokenizer = from_parts(*state, bert);
    assert_ids(tokenizer, "CAFÉS!猫ca", "1 3 4 6 7 5 2");
    assert_ids(tokenizer, "cafex cafessss cafesssss", "1 0 3 4 4 4 4 0 2");
    assert_ids(tokenizer, "ca\u200Bfe\u3000ca", "1 3 5 2");
    assert_string_equal(sources(tokenizer, " CAFÉS 猫"), "|CAFÉ|S|猫||");
    assert_streams(tokenizer, "|cafe|s|!| ca||", 1, 3, 4, 6, 5, 2);
}

static void unigram_takes_the_best_sum(void **state)
{
    nn_tokenizer *tokenizer = from_parts(*state, unigram);
    assert_ids(tokenizer, "ab a", "2 6 5"); // -1 - 4 beats -2 - 9
    assert_ids(tokenizer, "axyzb", "5 0 4");
    assert_streams(tokenizer, "a| |ab|", 5, 2, 6);
}

// Both spellings would tie, and the first would win. But the long number is read a bit too low.
static void scores_are_read_as_tokenizers_reads_them(void **state)
{
    assert_ids(from_parts(*state, "`model`: {`vocab`: [[`ab`, -13.818873405456543], [`a`, -10], "
                                  "[`b`, -3.818873405456543]]}"),
               "ab", "1 2");
}

static void pairs_and_truncation_keep_the_special_tokens(void **state)
{
    nn_context *nn = *state;
    nn_tokenizer *tokenizer = from_parts(nn, bert);
    nn_encode_options options = usual();
    options.max_tokens = 4;
    assert_string_equal(ids_with(tokenizer, "ca cafe ! !", options), "1 5 3 2");
    assert_int_equal(encode(tokenizer, "ca cafe ! ! !", &options).dropped, 3);
    options.add_special = false;
    assert_string_equal(ids_with(tokenizer, "ca cafe ! ! !", options), "5 3 6 6");

    options = usual();
    options.pair = "!!!!!";
    options.pair_bytes = 5;
    options.max_tokens = 8;
    assert_string_equal(ids_with(tokenizer, "ca", options), "1 5 2 6 6 6 6 2");
    assert_string_equal(ids_with(tokenizer, "ca ca ca ca ca ca", options), "1 5 5 5 2 6 6 2");
    assert_string_equal(listed(encode(tokenizer, "ca", &options).type_ids, 8), "0 0 0 1 1 1 1 1");
    options.pair = "aa";
    options.pair_bytes = 2;
    assert_string_equal(ids_with(from_parts(nn, fallback), "a", options), "6 5 6");

    options.max_tokens = 2;
    nn_tokens tokens;
    nn_tokenizer_encode(tokenizer, "ca", 2, &options, &tokens, sizeof tokens);
    assert_error(nn, NN_ERROR_ARGUMENT, "max_tokens is 2", "alone are 3");
    assert_int_equal(tokens.count, 0);
}

static void plain_text_never_gives_a_special_token(void **state)
{
    nn_tokenizer *tokenizer = from_parts(*state, BYTE_LEVEL(""));
    nn_encode_options options = usual();
    options.plain_ranges = (nn_text_range[]){{1, 1}, {3, 6}, {11, 12}};
    options.plain_range_count = 3;
    assert_string_equal(ids_with(tokenizer, "<a><a><a><a>", options), "16 14 0 15 16 14 0 15");

    options = usual();
    options.plain = true;
    options.pair = "<a>";
    options.pair_bytes = 3;
    assert_string_equal(ids_with(tokenizer, "<a>", options), "14 0 15 14 0 15");
    tokenizer = from_parts(*state, unigram); // whose model has the token too
    assert_string_equal(ids_with(tokenizer, "<a>", options), "2 7 3 8 2 7 3 8");
    assert_ids(tokenizer, "<a>", "1");
}

static void added_tokens_follow_their_flags(void **state)
{
    nn_tokenizer *tokenizer = from_parts(
        *state, "`normalizer`: {`type`: `Lowercase`}, `added_tokens`: ["
                "{`content`: `<L`, `lstrip`: true, `normalized`: false}, "
                "{`content`: `R>`, `rstrip`: true, `normalized`: false}, "
                "{`content`: `ca`, `single_word`: true}, {`content`: `CC`, `normalized`: true}, "
                "{`content`: `ccc`}], " BYTE_MODEL(""));
    assert_string_equal(sources(tokenizer, "a \t<LR>\u3000 b"), "a| \t<L|R>\u3000 |b|");
    assert_ids(tokenizer, "<l", "14");
    assert_ids(tokenizer, "<ca>cab", "14 18 15 2 5");
    assert_ids(tokenizer, "cCcCc", "20 19");
    assert_int_equal(nn_tokenizer_size(tokenizer), 21);
    assert_int_equal(nn_tokenizer_find(tokenizer, "R>"), 17);
    assert_int_equal(nn_tokenizer_find(tokenizer, "Ġa"), 6);
    assert_int_equal(nn_tokenizer_find(tokenizer, "R"), -1);
    assert_string_equal(nn_tokenizer_token(tokenizer, 19), "CC");
    assert_null(nn_tokenizer_token(tokenizer, 21));
    assert_false(nn_tokenizer_is_special(tokenizer, 17));
}

// The ids are the bytes of the normalised text.
static const char *normalized(nn_context *nn, const char *normalizer, const char *text)
{
    char vocabulary[8192] = "";
    for (int byte = 0; byte < 256; byte++)
        sprintf(vocabulary + strlen(vocabulary), "%s`<0x%02X>`: %d", byte ? ", " : "", byte, byte);
    nn_tokenizer *tokenizer = from_parts(
        nn, formatted(
                "`normalizer`: {%s}, `model`: {`byte_fallback`: true, `merges`: [], `vocab`: {%s}}",
                normalizer, vocabulary));
    nn_tokens tokens = encode(tokenizer, text, NULL);
    const char *result = "";
    for (int64_t i = 0; i < tokens.count; i++)
        result = formatted("%s%c", result, tokens.ids[i]);
    return result;
}

static void normalisers_rewrite_the_text(void **state)
{
    static const char *const cases[][3] = {
        {"`type`: `NFC`", "e\u0302\u0323 \u1112\u1161\u11AB \uFB01", "\u1EC7 \uD55C \uFB01"},
        {"`type`: `NFD`", "\u1EC7", "e\u0323\u0302"},
        {"`type`: `NFKC`", "\uFB01\uFF76\uFF9E\u32FF", "fi\u30AC\u32FF"}, // the last is too new
        {"`type`: `Lowercase`", "AΣ\u0130\uA7CB", "aσi\u0307\u0264"},
        {"`type`: `StripAccents`", "e\u0301\u07FD", "e\u07FD"},
        {"`type`: `Strip`, `strip_left`: false", " a b\u2003\n", " a b"},
        {"`type`: `Nmt`", "a\001\tb\uFEFF", "a b "},
        {"`type`: `Prepend`, `prepend`: `_`", "a", "_a"},
        {"`type`: `Replace`, `pattern`: {`String`: `.`}, `content`: `$0`", "a.", "a$0"},
        {"`type`: `Replace`, `pattern`: {`Regex`: `\\\\s+`}, `content`: `_`", "a \u2003b\u180E",
         "a_b\u180E"},
        {"`type`: `Replace`, `pattern`: {`Regex`: `\\\\p{L}`}, `content`: `_`", "1\U00031350",
         "1_"},
        {"`type`: `Replace`, `pattern`: {`Regex`: `[\\\\h[.]]`}, `content`: ``", "f.g 1]", "g ]"},
        // A trie of three units, whose one key is U+0001.
        {"`type`: `Precompiled`, `precompiled_charsmap`: `DAAAAAAAAAABDQAAAAAAgHh5AA==`",
         "\001a\002", "xya\002"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        assert_string_equal(normalized(*state, cases[i][0], cases[i][1]), cases[i][2]);
}

// Each word is one unknown token.
static void pre_tokenizers_cut_words(void **state)
{
#define DASH(rule) "`type`: `Split`, `pattern`: {`String`: `-`}, `behavior`: " rule
    static const char *const cases[][3] = {
        {DASH("`Removed`"), "a--b", "a|b|"},
        {DASH("`Isolated`"), "a--b", "a|-|-|b|"},
        {DASH("`MergedWithPrevious`"), "a--b", "a-|-|b|"},
        {DASH("`MergedWithNext`"), "a--b", "a|-|-b|"},
        {DASH("`Contiguous`"), "a--b", "a|--|b|"},
        {DASH("`Removed`, `invert`: true"), "a--b", "-|-|"},
        {"`type`: `Whitespace`", "a_1?! b", "a_1|?!|b|"},
        {"`type`: `Digits`, `individual_digits`: true", "a1½b", "a|1|½|b|"},
        {"`type`: `Digits`", "a12b", "a|12|b|"},
        {"`type`: `Punctuation`", "a$€。", "a|$|€|。|"},
        {"`type`: `ByteLevel`, `add_prefix_space`: false", "it's  12!", "it|'s| | 12|!|"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        const char *parts = formatted(
            "`pre_tokenizer`: {%s}, `model`: {`type`: `WordPiece`, `vocab`: {`[UNK]`: 0}}",
            cases[i][0]);
        assert_string_equal(sources(from_parts(*state, parts), cases[i][1]), cases[i][2]);
    }
}

static void what_is_not_understood_is_refused_by_name(void **state)
{
#define REGEX(text)                                                                                \
    "`pre_tokenizer`: {`type`: `Split`, `pattern`: {`Regex`: `" text "`}}, " BYTE_MODEL("")
    static const struct {
        const char *parts;
        nn_status code;
        const char *message;
    } cases[] = {
        {BYTE_MODEL("`dropout`: 0.1, "), NN_ERROR_UNSUPPORTED, "\"dropout\""},
        {BYTE_MODEL("`novel`: 1, "), NN_ERROR_UNSUPPORTED, "model BPE: the setting \"novel\""},
        {BYTE_MODEL("`type`: `WordLevel`, "), NN_ERROR_UNSUPPORTED, "model \"WordLevel\""},
        {"`decoder`: {`type`: `CTC`}, " BYTE_MODEL(""), NN_ERROR_UNSUPPORTED, "decoder \"CTC\""},
        {REGEX("a{1,2}+"), NN_ERROR_UNSUPPORTED, "at \"}+\""},
        {REGEX("[a&&b]"), NN_ERROR_UNSUPPORTED, "at \"&&b]\""},
        {REGEX("(a"), NN_ERROR_UNSUPPORTED, "Regex \"(a\""},
        {BYTE_MODEL("`fuse_unk`: 1, "), NN_ERROR_FORMAT, "\"fuse_unk\" must be true or false"},
        {"`model`: {`vocab`: {`a`: 0}, `merges`: [`a a`]}", NN_ERROR_FORMAT, "merge 1, of \"a\""},
        {"`model`: {`vocab`: {`a`: -1}, `merges`: []}", NN_ERROR_FORMAT, "the id of \"a\""},
        {"`model`: {`vocab`: [[`a`, 0]], `unk_id`: 1}", NN_ERROR_FORMAT, "\"unk_id\""},
        {"`normalizer`: {`type`: `Precompiled`, `precompiled_charsmap`: `/////w==`}, " BYTE_MODEL(
             ""),
         NN_ERROR_FORMAT, "\"precompiled_charsmap\""},
        {"`hidden_size`: 8", NN_ERROR_FORMAT, "no \"model\""},
        {"`model`: ", NN_ERROR_FORMAT, "not valid JSON"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        assert_null(try_parts(*state, cases[i].parts));
        assert_error(*state, cases[i].code, "tokenizer.json", cases[i].message);
    }
}

static void bad_texts_and_options_are_refused(void **state)
{
    nn_context *nn = *state;
    nn_tokenizer *tokenizer = from_parts(nn, "`model`: {`vocab`: [[`a`, 0]]}");
    nn_tokens tokens;
    nn_tokenizer_encode(tokenizer, "a\na\xE9", 4, NULL, &tokens, sizeof tokens);
    assert_error(nn, NN_ERROR_ARGUMENT, "line 2", "not UTF-8", "byte 3 is 0xE9");
    nn_tokenizer_encode(tokenizer, "a", NN_MOST_TEXT_BYTES + 1, NULL, &tokens, sizeof tokens);
    assert_error(nn, NN_ERROR_ARGUMENT, "256 MiB");
    nn_tokenizer_encode(tokenizer, "ab", 2, NULL, &tokens, sizeof tokens);
    assert_error(nn, NN_ERROR_FORMAT, "no token for \"b\"", "byte 1");
    nn_encode_options options = usual();
    options.plain_ranges = (nn_text_range[]){{1, 2}, {0, 1}};
    options.plain_range_count = 2;
    nn_tokenizer_encode(tokenizer, "aa", 2, &options, &tokens, sizeof tokens);
    assert_error(nn, NN_ERROR_ARGUMENT, "plain_ranges[1]");
    assert_ids(tokenizer, "aa", "0 0");
    assert_int_equal(nn_tokenizer_encode(NULL, "a", 1, NULL, &tokens, sizeof tokens),
                     NN_ERROR_ARGUMENT);
    assert_string_equal(nn_text_stream_finish(nn_text_stream_create(NULL, false), NULL), "");
}

static void a_folder_names_its_tokens(void **state)
{
    nn_context *nn = *state;
    const char *folder = temporary_path("named");
    write_json("named/tokenizer.json", formatted("\xEF\xBB\xBF{%s}\r\n", bert));
    nn_tokenizer *tokenizer = nn_tokenizer_read(nn, folder);
    assert_int_equal(nn_tokenizer_named(tokenizer, "sep_token"), 2);
    assert_int_equal(nn_tokenizer_named(tokenizer, "pad_token"), -1);
    assert_int_equal(nn_tokenizer_max_length(tokenizer), 0);

    write_json("named/tokenizer_config.json",
               "{`eos_token`: {`content`: `[SEP]`}, `bos_token`: null, `add_bos_token`: true, "
               "`model_max_length`: 512}");
    write_json("named/special_tokens_map.json", "{`eos_token`: `[CLS]`, `pad_token`: `[UNK]`}");
    tokenizer = nn_tokenizer_read(nn, folder);
    assert_int_equal(nn_tokenizer_named(tokenizer, "eos_token"), 2);
    assert_int_equal(nn_tokenizer_named(tokenizer, "pad_token"), 0);
    assert_int_equal(nn_tokenizer_named(tokenizer, "bos_token"), -1);
    assert_int_equal(nn_tokenizer_max_length(tokenizer), 512);

    write_json("named/tokenizer_config.json",
               "{`model_max_length`: 1000000000000000019884624838656}");
    tokenizer = nn_tokenizer_read(nn, folder);
    assert_ok(nn);
    assert_int_equal(nn_tokenizer_max_length(tokenizer), 0);

    write_json("named/tokenizer_config.json", "{`eos_token`: `<end>`}");
    assert_null(nn_tokenizer_read(nn, folder));
    assert_error(nn, NN_ERROR_FORMAT, "tokenizer_config.json", "eos_token, \"<end>\"");

    write_text("older/vocab.txt", "[UNK]\n");
    assert_null(nn_tokenizer_read(nn, temporary_path("older")));
    assert_error(nn, NN_ERROR_UNSUPPORTED, "vocab.txt, but no tokenizer.json", "save_pretrained");
}

// Quadratic time would take hours.
static void a_megabyte_without_spaces_takes_linear_time(void **state)
{
    enum { BYTES = 1 << 20 };
    const struct {
        const char *parts;
        const char *repeated; // four bytes
        int64_t count;
    } cases[] = {
        {BYTE_LEVEL(""), "aaaa", BYTES / 2}, {BYTE_LEVEL(""), "    ", BYTES},
        {unigram, "abab", BYTES / 2 + 1},    {bert, "cafe", 3},
        {bert, "\u0301\u0323", 2},
    };
    char *text = calloc(BYTES + 1, 1);
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        for (size_t at = 0; at < BYTES; at++)
            text[at] = cases[i].repeated[at % 4];
        clock_t start = clock();
        assert_int_equal(encode(from_parts(*state, cases[i].parts), text, NULL).count,
                         cases[i].count);
        assert_true(clock() - start < 20 * CLOCKS_PER_SEC);
    }
    free(text);
}

static void nnrun_prints_a_files_ids(void **state)
{
    (void)state;
    write_json("only/tokenizer.json", formatted("{%s}", bert));
    write_text("text", "Cafés [SEP]\r\n");
    write_text("latin", "\ncaf\xE9");
    assert_string_equal(output_of(run_command("nnrun only --tokenize text")), "[1, 3, 4, 2, 2]\n");
    assert_string_equal(output_of(run_command("nnrun only --tokenize - </dev/null")), "[1, 2]\n");
    write_json("marked.json", formatted("{%s}", unigram));
    write_text("marked", "\uFEFFa");
    assert_string_equal(output_of(run_command("nnrun marked.json --tokenize marked")), "[5]\n");
    assert_refused(run_command("nnrun only --tokenize latin"),
                   "latin: nn_tokenizer_encode, line 2");
    assert_refused(run_command("nnrun only --tokenize absent"), "absent: cannot read");
    assert_refused(run_command("nnrun only text --tokenize text"), "only MODEL and one FILE");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(bpe_merges_the_lowest_rank_first),
        CONTEXT_TEST(a_stream_gives_only_whole_characters),
        CONTEXT_TEST(characters_without_a_token_fall_back_to_bytes),
        CONTEXT_TEST(an_answer_continues_its_prompt),
        CONTEXT_TEST(wordpiece_takes_the_longest_token),
        CONTEXT_TEST(unigram_takes_the_best_sum),
        CONTEXT_TEST(scores_are_read_as_tokenizers_reads_them),
        CONTEXT_TEST(pairs_and_truncation_keep_the_special_tokens),
        CONTEXT_TEST(plain_text_never_gives_a_special_token),
        CONTEXT_TEST(added_tokens_follow_their_flags),
        CONTEXT_TEST(normalisers_rewrite_the_text),
        CONTEXT_TEST(pre_tokenizers_cut_words),
        CONTEXT_TEST(what_is_not_understood_is_refused_by_name),
        CONTEXT_TEST(bad_texts_and_options_are_refused),
        CONTEXT_TEST(a_folder_names_its_tokens),
        CONTEXT_TEST(a_megabyte_without_spaces_takes_linear_time),
        CONTEXT_TEST(nnrun_prints_a_files_ids),
    };
    return RUN_TESTS(tests);
}
