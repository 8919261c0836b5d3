// Text and conversations as rows of tokens: what counts in the loss, and how samples are packed.
#include "unit/io_helpers.h"

// The tokenizer gives an ASCII character its code as an id. The special tokens follow.
enum { BEGIN = 128, END = 129, TURN_END = 131, IGNORED = -100 };

typedef struct model {
    nn_context *nn;
    nn_tokenizer *tokenizer;
    nn_chat *chat;
    nn_corpus_options options;
} model;

static model model_with(nn_context *nn, const char *style)
{
    static const char *const specials[] = {
        "<s>",        "</s>",       "<|im_start|>",    "<|im_end|>",    "<|start_header_id|>",
        "<|eot_id|>", "<|eom_id|>", "<start_of_turn>", "<end_of_turn>", "<|end_header_id|>"};
    const char *vocabulary = "", *added = "";
    for (int i = 0; i < BEGIN; i++)
        vocabulary = formatted("%s%s\"%s%02x%s\": %d", vocabulary, i ? ", " : "", i ? "\\u00" : "<",
                               i, i ? "" : ">", i);
    for (int i = 0; i < (int)(sizeof specials / sizeof *specials); i++)
        added = formatted("%s%s{\"id\": %d, \"content\": \"%s\", \"special\": true, "
                          "\"normalized\": false}",
                          added, i ? ", " : "", BEGIN + i, specials[i]);
    write_text("model/tokenizer.json",
               formatted("{\"added_tokens\": [%s], \"decoder\": {\"type\": \"Fuse\"},"
                         "\"post_processor\": {\"type\": \"TemplateProcessing\", \"single\": ["
                         "{\"SpecialToken\": {\"id\": \"<s>\", \"type_id\": 0}},"
                         "{\"Sequence\": {\"id\": \"A\", \"type_id\": 0}}], \"pair\": ["
                         "{\"Sequence\": {\"id\": \"A\", \"type_id\": 0}},"
                         "{\"Sequence\": {\"id\": \"B\", \"type_id\": 1}}],"
                         "\"special_tokens\": {\"<s>\": {\"id\": \"<s>\", \"ids\": [128]}}},"
                         "\"model\": {\"type\": \"BPE\", \"merges\": [], \"vocab\": {%s}}}",
                         added, vocabulary));
    write_text("model/tokenizer_config.json",
               "{\"bos_token\": \"<s>\", \"eos_token\": \"</s>\", \"pad_token\": \"</s>\"}");
    model made = {nn, nn_tokenizer_read(nn, temporary_path("model")), NULL, {0}};
    if (style) {
        write_text("model/chat_template.jinja",
                   *style == '{' ? style : read_file(formatted(DATA "chat/%s.jinja", style), NULL));
        made.chat = nn_chat_read(nn, temporary_path("model"));
    }
    nn_corpus_options_init(&made.options, sizeof made.options);
    assert_ok(nn);
    return made;
}

static nn_corpus *read_path(const model *with, const char *path)
{
    return nn_corpus_read(with->nn, path, with->tokenizer, with->chat, &with->options);
}

// Apostrophes stand for quotes.
static nn_corpus *read_lines(const model *with, const char *lines)
{
    char *text = (char *)formatted("%s", lines);
    for (char *at = text; (at = strchr(at, '\''));)
        *at = '"';
    return read_path(with, write_text("data.jsonl", text));
}

static const char *marked(const model *with, nn_corpus *corpus, int64_t sample)
{
    const char *text = nn_corpus_preview(corpus, sample, "«", "»");
    assert_ok(with->nn);
    return text;
}

static void assert_marked(const model *with, const char *line, const char *want)
{
    assert_string_equal(marked(with, read_lines(with, line), 0), want);
}

static nn_token_rows rows_of(nn_corpus *corpus, nn_corpus_part part, int64_t epoch, int64_t first,
                             int64_t count)
{
    nn_token_rows rows;
    assert_int_equal(nn_corpus_rows(corpus, part, epoch, first, count, &rows, sizeof rows), NN_OK);
    return rows;
}

#define assert_ids(got, ...)                                                                       \
    assert_memory_equal(got, ((int32_t[]){__VA_ARGS__}), sizeof((int32_t[]){__VA_ARGS__}))
#define SAYS(role, text) "{'role': '" role "', 'content': '" text "'}"
#define USER(text) SAYS("user", text)
#define ANSWER(text) SAYS("assistant", text)
#define CHAT(messages) "{'messages': [" messages "]}"
#define TWO_ANSWERS                                                                                \
    "{'chat_template_kwargs': {'today': '1'}, 'messages': [" SAYS("system", "S") "," USER(         \
        "A") "," ANSWER("<think>T</think>A") "," USER("V") "," ANSWER("B") "]}"

// ---- The loss -----------------------------------------------------------------------------------

static void the_loss_covers_answers_and_their_end_tokens(void **state)
{
    static const char *const styles[][2] = {
        {"chatml", "<|im_start|>system\nS<|im_end|>\n<|im_start|>user\nA<|im_end|>\n"
                   "<|im_start|>assistant\n«<think>T</think>A<|im_end|>»\n"
                   "<|im_start|>user\nV<|im_end|>\n<|im_start|>assistant\n«B<|im_end|>»\n"},
        {"qwen3", "<|im_start|>system\nS<|im_end|>\n<|im_start|>user\nA<|im_end|>\n"
                  "<|im_start|>assistant\n«A<|im_end|>»\n<|im_start|>user\nV<|im_end|>\n"
                  "<|im_start|>assistant\n«<think></think>B<|im_end|>»\n"},
        {"llama3", "<s><|start_header_id|>system<|end_header_id|>\n\nYear: 1\nS<|eot_id|>"
                   "<|start_header_id|>user<|end_header_id|>\n\nA<|eot_id|>"
                   "<|start_header_id|>assistant<|end_header_id|>\n\n«<think>T</think>A<|eot_id|>»"
                   "<|start_header_id|>user<|end_header_id|>\n\nV<|eot_id|>"
                   "<|start_header_id|>assistant<|end_header_id|>\n\n«B<|eot_id|>»"},
        {"gemma", "<s><start_of_turn>user\nS\n\nA<end_of_turn>\n"
                  "<start_of_turn>model\n«<think>T</think>A<end_of_turn>»\n"
                  "<start_of_turn>user\nV<end_of_turn>\n<start_of_turn>model\n«B<end_of_turn>»\n"},
        {"mistral", "<s>[INST] A [/INST] «<think>T</think>A</s>»[INST] S V [/INST]« B</s>»"},
        {"{% for m in messages %}{{ m.role[0] }}:{{ m.content }};{% endfor %}"
         "{{ 'a:' if add_generation_prompt }}",
         "s:S;u:A;a:«<think>T</think>A;»u:V;a:«B;</s>»"}};
    for (size_t i = 0; i < sizeof styles / sizeof *styles; i++) {
        model with = model_with(*state, styles[i][0]);
        assert_marked(&with, TWO_ANSWERS, styles[i][1]);
    }
}

static void calls_count_and_their_results_do_not(void **state)
{
    const char *line = "{'tools': '[1]', 'messages': [" USER(
        "U") ", {'role': 'assistant', 'content': null,"
             "'tool_calls': [{'function': {'name': 'f', 'arguments': '{\\'x\\':1}'}}]}," SAYS(
                 "tool", "R") ", {'role': 'assistant', 'content': 'A', 'tool_calls': null}]}";
    model with = model_with(*state, "llama3");
    const char *text = marked(&with, read_lines(&with, line), 0);
    assert_contains(text, "\n1\n<|eot_id|>");
    assert_contains(text, "\n\n«{\"name\": \"f\", \"parameters\": {\"x\": 1}}<|eom_id|>»"
                          "<|start_header_id|>ipython<|end_header_id|>\n\nR<|eot_id|>"
                          "<|start_header_id|>assistant<|end_header_id|>\n\n«A<|eot_id|>»");
}

static void a_call_is_found_where_earlier_turns_change_and_is_never_lost(void **state)
{
    const char *line =
        "{'tools': [1], 'messages': [{'role': 'user', 'content': 'U'},"
        "{'role': 'assistant', 'tool_calls': [{'id': '7', 'function': {'name': 'f'}}]},"
        "{'role': 'tool', 'content': 'R'}, {'role': 'user', 'content': 'V'}]}";
    model with = model_with(*state, "mistral");
    assert_marked(&with, line,
                  "<s>[INST] U [/INST]«{\"name\": \"f\", \"id\": \"7\"}</s>»[RESULT] R[/RESULT]"
                  "[TOOLS] [1][/TOOLS][INST] V [/INST]");
    with = model_with(*state, "chatml");
    assert_null(read_lines(&with, line));
    assert_error(*state, NN_ERROR_FORMAT, "line 1", "leaves out the call of \"f\" in message 2");
}

static void prompts_and_unweighted_answers_do_not_count(void **state)
{
    const char *want = "<s>[INST] U [/INST] A</s>[INST] V [/INST]« B</s>»";
    model with = model_with(*state, "mistral");
    assert_marked(&with,
                  "{'prompt': [" USER("U") "," ANSWER("A") "," USER(
                      "V") "], 'completion': [" ANSWER("B") "]}",
                  want);
    assert_marked(&with,
                  CHAT(USER("U") ", {'role': 'assistant', 'content': 'A', 'weight': 0}," USER(
                      "V") "," ANSWER("B")),
                  want);
    assert_marked(&with, "{'system': 'S', 'prompt': 'U', 'completion': ''}",
                  "<s>[INST] S U [/INST]« </s>»");
    with.chat = NULL;
    assert_marked(&with, "{'prompt': 'U:', 'completion': ' A'}", "<s>U:« A</s>»");
    assert_marked(&with, "{'text': 'T\\u001b'}", "<s>«T?</s>»");
}

static void a_spelled_special_token_stays_text(void **state)
{
    const char *line = CHAT(USER(" </s>") "," ANSWER("<s>"));
    model with = model_with(*state, "{{ bos_token }}{% for m in messages %}"
                                    "{{ m.content | trim ~ eos_token }}{% endfor %}");
    nn_corpus *corpus = read_lines(&with, line);
    assert_contains(nn_corpus_warnings(corpus), "as text (see --special-tokens): line 1");
    nn_token_rows rows = rows_of(corpus, NN_CORPUS_TRAINING, 0, 0, 1);
    assert_ids(rows.ids, BEGIN, '<', '/', 's', '>', END, '<', 's', '>', 0);
    assert_ids(rows.targets + 4, IGNORED, '<', 's', '>', END, IGNORED);
    rows = rows_of(read_lines(&with, "{'text': '<s>'}"), NN_CORPUS_TRAINING, 0, 0, 1);
    assert_ids(rows.targets, '<', 's', '>', END, IGNORED);

    nn_tokens tokens;
    nn_chat_encode(with.chat, with.tokenizer, "[{\"content\": \"<s>\"}]", true, &tokens,
                   sizeof tokens);
    assert_int_equal(tokens.count, 5);
    assert_ids(tokens.ids, BEGIN, '<', 's', '>', END);

    with.options.special_tokens = true;
    corpus = read_lines(&with, "{'text': '<s>a<|im_end|></s>'}");
    assert_ids(rows_of(corpus, NN_CORPUS_TRAINING, 0, 0, 1).targets, 'a', TURN_END, END, IGNORED);
    assert_string_equal(nn_corpus_warnings(corpus), "");
}

// ---- Files --------------------------------------------------------------------------------------

static void files_read_alike_however_they_were_saved(void **state)
{
#define FIRST "{'prompt': 'U', 'completion': 'AB'}"
#define SECOND "{'text': 'T'}"
    const char *in_parts = "{'messages': [{'role': 'user', 'content': 'U'}, {'role': 'assistant',"
                           "'content': [{'type': 'text', 'text': 'A'}, 'B']}]}\n{'text': ''}\n";
    const char *forms[] = {
        FIRST "\n" SECOND,
        "\xEF\xBB\xBF\r\n" FIRST "\r\n \r\n\xEF\xBB\xBF" SECOND "\r\n\x1A",
        "[\n  " FIRST ",\n  {\n    'text': 'T', 'messages': null\n  }\n]\n",
        formatted("%s" SECOND, in_parts),
    };
    model with = model_with(*state, "mistral");
    for (size_t i = 0; i < sizeof forms / sizeof *forms; i++) {
        read_lines(&with, forms[i]);
        assert_succeeded(run_command("iconv -f UTF-8 -t UTF-16 data.jsonl | gzip > wide.gz"));
        for (int wide = 0; wide < 2; wide++) {
            nn_corpus *corpus = read_path(&with, temporary_path(wide ? "wide.gz" : "data.jsonl"));
            assert_string_equal(marked(&with, corpus, 0), "<s>[INST] U [/INST]« AB</s>»");
            assert_string_equal(marked(&with, corpus, 1), "<s>«T</s>»");
            assert_int_equal(nn_corpus_sample_count(corpus, NN_CORPUS_TRAINING), 2);
        }
    }
}

static void a_bad_line_is_named(void **state)
{
    static const char *const cases[][2] = {
        {"{'text': 'a'", "not valid JSON"},
        {"{'text': 'a', 'text': 'b'}", "duplicate"},
        {"{'text': 5}", "\"text\" is not a string"},
        {"{'prompt': 'a', 'response': 'b'}", "it has \"prompt\", \"response\""},
        {"{'messages': 3}", "not a list"},
        {CHAT(USER("U")), "no answer"},
        {CHAT(USER("U") "," SAYS("bot", "A")), "message 2 has the role \"bot\""},
        {CHAT("{'role': 'user'}"), "message 1 has no \"content\""},
        {CHAT("{'role': 'user', 'content': [{'type': 'image'}]}"), "not text: image"},
        {CHAT(USER("U") "," USER("U") "," ANSWER("A")),
         "chat_template.jinja, line 6: the template says: turns must alternate"}};
    model with = model_with(*state, "gemma");
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        assert_null(read_lines(&with, formatted(SECOND "\r\n\r\n%s\n" SECOND, cases[i][0])));
        assert_contains(nn_error_message(*state), "data.jsonl, line 3: ");
        assert_contains(nn_error_message(*state), cases[i][1]);
        nn_clear_error(*state);
    }
    assert_null(read_lines(&with, "[" SECOND ",\n"));
    assert_error(*state, NN_ERROR_FORMAT, "cut short");
    assert_null(read_path(&with, write_text("rows.csv", "text\na\n")));
    assert_error(*state, NN_ERROR_FORMAT, "is a table");
    with.chat = NULL;
    assert_null(read_lines(&with, TWO_ANSWERS));
    assert_error(*state, NN_ERROR_FORMAT, "line 1", "no chat template");
}

// ---- Rows ---------------------------------------------------------------------------------------

static void samples_share_a_row_but_no_sequence(void **state)
{
    model with = model_with(*state, NULL);
    with.options.length = 8;
    nn_corpus *corpus = read_lines(&with, "{'text': 'z'} {'prompt': 'ab', 'completion': 'c'}");
    nn_token_rows rows = rows_of(corpus, NN_CORPUS_TRAINING, 0, 0, 2);
    assert_ids(rows.ids, BEGIN, 'a', 'b', 'c', BEGIN, 'z', 0, 0, 0);
    assert_ids(rows.targets, IGNORED, IGNORED, 'c', END, 'z', END, IGNORED, IGNORED, IGNORED);
    assert_ids(rows.positions, 0, 1, 2, 3, 0, 1, 0, 1, 0);
    assert_ids(rows.sequences, 0, 0, 0, 0, 1, 1, 2, 2, 0);
    assert_int_equal(rows.tokens, 6);
    assert_int_equal(rows.loss_tokens, 4);
    assert_string_equal(nn_corpus_summary(corpus),
                        "1 text, 1 completion; 0 held out; training on "
                        "6 tokens, 4 of them in the loss, in 1 row of 8");
}

// Each character of these samples appears once, and follows the one with the code before.
static void assert_each_counts_once(nn_corpus *corpus, char first, char last)
{
    int64_t count = nn_corpus_row_count(corpus, NN_CORPUS_TRAINING);
    nn_token_rows rows = rows_of(corpus, NN_CORPUS_TRAINING, 0, 0, count);
    int seen[END + 1] = {0};
    for (int64_t i = 0; i < count * nn_corpus_length(corpus); i++) {
        assert_true(rows.positions[i] || rows.ids[i] == BEGIN || !rows.ids[i]);
        if (rows.targets[i] == IGNORED)
            continue;
        seen[rows.targets[i]]++;
        if (rows.targets[i] != 'a')
            assert_int_equal(rows.ids[i], rows.targets[i] == END ? last : rows.targets[i] - 1);
    }
    for (int id = 0; id <= END; id++)
        assert_int_equal(seen[id], id == END || (id >= first && id <= last));
}

static void a_long_sample_loses_no_target(void **state)
{
    model with = model_with(*state, NULL);
    with.options.validation = 0;
    for (with.options.length = 4; with.options.length < 30; with.options.length++) {
        nn_corpus *corpus =
            read_lines(&with, "\n{'prompt': 'abcdefghij', 'completion': 'klmnopqrstuvwxyz'}");
        assert_each_counts_once(corpus, 'k', 'z');
        const char *warnings = nn_corpus_warnings(corpus);
        assert_int_equal(!!strstr(warnings, "rows (see --length): line 2"),
                         with.options.length < 27);
        assert_int_equal(!!strstr(warnings, "left out the start"), with.options.length < 11);
        corpus = read_path(&with, write_text("book.txt", "abcdefghijklmnopqrstuvwxyz"));
        assert_each_counts_once(corpus, 'a', 'z');
        assert_string_equal(nn_corpus_warnings(corpus), "");
    }
}

static void epochs_differ_repeat_and_can_be_shared_out(void **state)
{
    enum { SAMPLES = 100, LENGTH = 16, MOST_ROWS = SAMPLES };
    const char *lines = "";
    for (int i = 1; i <= SAMPLES; i++) // known by its first character
        lines = formatted("%s{'text': '\\u%04x%.*s'}\n", lines, i, i % 7, "......");
    model with = model_with(*state, NULL);
    with.options.length = LENGTH;
    nn_corpus *corpus = read_lines(&with, lines), *twin = read_lines(&with, lines);
    with.options.seed = 1;
    nn_corpus *reseeded = read_lines(&with, lines);
    assert_int_equal(nn_corpus_sample_count(corpus, NN_CORPUS_VALIDATION), 5);
    int64_t count = nn_corpus_row_count(corpus, NN_CORPUS_TRAINING);
    int64_t fewest = (nn_corpus_token_count(corpus, NN_CORPUS_TRAINING) + LENGTH - 1) / LENGTH;
    assert_in_range(count, fewest, fewest + 1); // greedy packing need not find the best
    size_t bytes = (size_t)count * LENGTH * sizeof(int32_t);
    for (int64_t epoch = 0; epoch < 3; epoch++) {
        int seen[BEGIN] = {0};
        nn_token_rows rows;
        for (int part = NN_CORPUS_VALIDATION; part >= 0; part--) {
            rows = rows_of(corpus, part, epoch, 0, MOST_ROWS);
            assert_int_equal(rows.loss_tokens, nn_corpus_loss_token_count(corpus, part));
            for (int i = 0; i < MOST_ROWS * LENGTH; i++)
                if (rows.ids[i] == BEGIN)
                    seen[rows.targets[i]]++;
        }
        for (int i = 1; i <= SAMPLES; i++)
            assert_int_equal(seen[i], 1);
        assert_memory_not_equal(rows_of(twin, 0, epoch + 1, 0, count).ids, rows.ids, bytes);
        assert_memory_not_equal(rows_of(reseeded, 0, epoch, 0, count).ids, rows.ids, bytes);
        for (int64_t row = count - 1; row >= 0; row--)
            assert_memory_equal(rows_of(twin, 0, epoch, row, 1).ids, rows.ids + row * LENGTH,
                                LENGTH * sizeof(int32_t));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(the_loss_covers_answers_and_their_end_tokens),
        CONTEXT_TEST(calls_count_and_their_results_do_not),
        CONTEXT_TEST(a_call_is_found_where_earlier_turns_change_and_is_never_lost),
        CONTEXT_TEST(prompts_and_unweighted_answers_do_not_count),
        CONTEXT_TEST(a_spelled_special_token_stays_text),
        CONTEXT_TEST(files_read_alike_however_they_were_saved),
        CONTEXT_TEST(a_bad_line_is_named),
        CONTEXT_TEST(samples_share_a_row_but_no_sequence),
        CONTEXT_TEST(a_long_sample_loses_no_target),
        CONTEXT_TEST(epochs_differ_repeat_and_can_be_shared_out),
    };
    return RUN_TESTS(tests);
}
